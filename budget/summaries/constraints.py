"""A constraint list is a model's summary of the user's older messages, which it replaces."""

from collections.abc import Sequence
from itertools import groupby

from budget.chat.text import placeholder_message
from budget.chat.write import apply_edits
from budget.context import FitContext
from budget.pools import POOL_MARK, Pool
from budget.prompt import ChatRequest
from budget.spans import Conversation, Edits, Kind, Span
from budget.summaries import prompts
from budget.summaries.store import Summary, SummaryJob, SummarySeries, SummaryStore

_OPENING = "[The user's earlier messages, as a list of constraints:\n"
_LISTED = "[In the list of constraints.]"
_LIST_SHARE = 0.3
_TASK_SHARE = 0.4
_NEAR_SHARE = 0.75
_ROOM_SHARE = 0.8
_LEAST_LIST_TOKENS = 32
_CANDIDATES = 64


class ConstraintList:
    """A list is applied to one request. Until a list has been written, all user text stays."""

    def __init__(
        self, context: FitContext, conversation: Conversation, store: SummaryStore, quota: int
    ) -> None:
        budget, borrow = context.rules.budget, context.rules.config.borrow
        self._conversation, self._store, self._count = conversation, store, context.counter.count
        self._input_tokens = prompts.input_tokens(budget)
        self._list_tokens = max(_LEAST_LIST_TOKENS, int(quota * _LIST_SHARE))
        quota = max(quota, budget // 2) if borrow else quota
        kinds = (Kind.USER_TEXT, Kind.PASTED)
        self._user_text = [
            [span for span in turn.spans if span.kind in kinds and span.text]
            for turn in conversation.turns
        ]
        task = next(filter(None, self._user_text), [])
        self._quota, self._room = quota, int((budget - conversation.fixed_tokens) * _ROOM_SHARE)
        if _tokens(task) <= quota * _TASK_SHARE:
            self._quota -= _tokens(task)
            task.clear()
        self.entered_now = False
        """A list enters with the first request that could use it."""

    def apply(self, request: ChatRequest, exempt_turns: int) -> ChatRequest:
        due, step_turn = self._schedule(exempt_turns)
        if not due:
            return request
        series = SummarySeries("constraints", self._conversation, self._list_tokens, self._store)
        newest, step = len(self._user_text) - 1, None
        if step_turn is not None:
            # A list that was too late for its step gets further chances, ever further apart.
            step_turn += 1 << (newest - step_turn).bit_length() >> 1
            step = (step_turn, 0)
        used = series.choose(due[-_CANDIDATES:], step, range(step_turn or 0), self._least_turn())
        self._enqueue(series, due)
        self.entered_now = bool(used.text) and step_turn == newest
        return self._replace(request, used) if used.text else request

    def _schedule(self, exempt_turns: int) -> tuple[list[int], int | None]:
        """Returns the turns up to which a list is wanted, and the last at which one was due."""
        due: list[int] = []
        step_turn = None
        used = listable = 0
        for turn, words in enumerate(self._user_text):
            earlier, used = used, used + _tokens(words)
            is_near = used > self._quota * _NEAR_SHARE
            # In a tool loop, the message that is being worked on lies many turns back.
            if words and is_near and not listable and earlier > 1.5 * self._list_tokens:
                due.append(turn - 1)
                listable = earlier
            if listable and used > self._quota and turn >= exempt_turns:
                step_turn, used, listable = turn, used - listable + self._list_tokens, 0
        return due, step_turn

    def _least_turn(self) -> int:
        """Returns the turn that a list must cover for the later user text to leave enough room."""
        left = self._room - self._list_tokens
        for turn in reversed(range(len(self._user_text))):
            if (left := left - _tokens(self._user_text[turn])) < 0:
                return turn
        return -1

    def _enqueue(self, series: SummarySeries, due: Sequence[int]) -> None:
        """Asks for a list of as many turns as one request can hold without shortening any."""
        earlier, last = series.latest, -1
        left = self._input_tokens - self._list_tokens
        wanted = set(due)
        for turn in range(earlier.turn + 1, due[-1] + 1):
            if (left := left - _tokens(self._user_text[turn])) >= 0 and turn in wanted:
                last = turn
        if last < 0:
            return
        covered = self._user_text[earlier.turn + 1 : last + 1]
        texts = [span.text for words in covered for span in words]
        text_tokens = self._list_tokens - self._count(_OPENING) // 2

        def build_request() -> ChatRequest:
            lines = [f"Earlier list:\n{earlier.text}"] if earlier.text else []
            transcript = "\n".join([*lines, *(f"User: {text}" for text in texts)])
            return prompts.build_request(
                transcript, prompts.CONSTRAINTS, prompts.CONSTRAINTS_REGEX, text_tokens
            )

        def to_entry(text: str) -> str | None:
            listed = prompts.accept(text, text_tokens, self._count)
            return listed and Summary(last, listed).entry(originals=texts)

        self._store.enqueue(SummaryJob(series.keys[last], "constraints", build_request, to_entry))

    def _replace(self, request: ChatRequest, listed: Summary) -> ChatRequest:
        """Puts the list in place of the last message that it covers, and empties the others."""
        spans = [span for words in self._user_text[: listed.turn + 1] for span in words]
        texts = dict.fromkeys(spans, "") | {spans[-1]: f"{_OPENING}{listed.text}]\n"}
        messages = apply_edits(request, self._conversation, Edits(texts))["messages"]
        for index, _ in groupby(spans, lambda span: span.address[0]):
            if not messages[index]["content"]:
                messages[index] = placeholder_message(messages[index], _LISTED)
        messages[index] = {**messages[index], POOL_MARK: Pool.USER_CONSTRAINTS}
        return {**request, "messages": messages}


def _tokens(spans: list[Span]) -> int:
    return sum(span.tokens + span.markup_tokens for span in spans)
