"""A history summary is a model's summary of the folded turns, which follows their record."""

from budget.context import FitContext
from budget.cutting.cutter import Cutter
from budget.cutting.shrink import shrink
from budget.cutting.summary_schedule import folded_until
from budget.prompt import ChatRequest
from budget.records import wording
from budget.spans import Conversation, Kind, Span
from budget.summaries import prompts
from budget.summaries.store import Summary, SummaryJob, SummarySeries, SummaryStore, is_summarised

_CANDIDATES = 6
# A summary is found at any of this many recent turns, whichever schedule it was written under.
_SEARCHED_TURNS = 32
_LEAST_SPAN_TOKENS = 48
_LABEL_TOKENS = 8


class HistorySummaries:
    def __init__(
        self, context: FitContext, conversation: Conversation, store: SummaryStore, is_new: bool
    ) -> None:
        """`is_new` says that the prefix changes in this request anyway, so a summary may enter."""
        allowance_tokens, count = context.rules.summary_tokens, context.counter.count
        self._prefix_is_new = is_new
        self._turns, self._store, self._count = conversation.turns, store, count
        self._series = SummarySeries("history", conversation, allowance_tokens, store)
        self._text_tokens = allowance_tokens - count(wording.summary_record(""))
        self._input_tokens = prompts.input_tokens(context.rules.budget)

    def text_for(self, cutter: Cutter) -> str:
        """Returns the summary for the cut's last step, and asks for the next step's."""
        state, due = cutter.state, cutter.summary_turns[-_CANDIDATES:]
        unfolded = folded_until(state)
        step = (state.last_step_turn, unfolded) if unfolded > 1 else None
        may_enter = self._prefix_is_new or state.last_step_turn == state.turn
        recent = range(state.turn + 1)[-_SEARCHED_TURNS:] if due else ()
        turns = sorted({*due, *recent})
        used = self._series.choose(turns, step, range(state.last_step_turn if may_enter else 0))
        if due and self._series.latest.turn < due[-1]:
            self._enqueue(self._series.latest, due[-1])
        return used.text

    def _enqueue(self, earlier: Summary, turn: int) -> None:
        turns = self._turns[earlier.turn + 1 : turn + 1]
        spans = [span for t in turns for span in t.spans if span.text and is_summarised(span)]
        source_tokens = sum(span.tokens for span in spans) + self._count(earlier.text)
        if source_tokens <= self._text_tokens:
            return

        def build_request() -> ChatRequest:
            lines = [f"Earlier summary: {earlier.text}"] if earlier.text else []
            transcript = "\n".join([*lines, *self._transcript(spans)])
            regex = prompts.history_regex(self._text_tokens, transcript, self._count(transcript))
            return prompts.build_request(transcript, prompts.HISTORY, regex, self._text_tokens)

        def to_entry(text: str) -> str | None:
            summary = prompts.accept(text, self._text_tokens, self._count)
            return summary and Summary(turn, summary).entry()

        self._store.enqueue(SummaryJob(self._series.keys[turn], "history", build_request, to_entry))

    def _transcript(self, spans: list[Span]) -> list[str]:
        """Returns a line a span. Long texts shrink evenly, and of too many the newest stay."""
        left = self._input_tokens - self._text_tokens
        spans = spans[-max(1, left // (_LEAST_SPAN_TOKENS + _LABEL_TOKENS)) :]
        sizes = {span: self._count(span.text) for span in spans}
        texts = {}
        for done, span in enumerate(sorted(spans, key=sizes.__getitem__)):
            share = left // (len(spans) - done) - _LABEL_TOKENS
            is_whole = sizes[span] <= share
            texts[span] = span.text if is_whole else shrink(span.text, share, self._count)
            left -= min(sizes[span], share) + _LABEL_TOKENS
        return [f"{_label(span)}: {texts[span]}" for span in spans]


def _label(span: Span) -> str:
    if span.kind is Kind.TOOL_CALL:
        return f"Call to {span.tool}"
    if span.kind is Kind.TOOL_RESULT:
        return f"Result of {span.tool}" if span.tool else "Sent by the user or their tools"
    return "User" if span.kind in (Kind.USER_TEXT, Kind.PASTED) else "Assistant"
