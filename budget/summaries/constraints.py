"""Replaces the user's older words with a list of constraints, once a model has written one."""

from collections.abc import Callable, Sequence
from itertools import groupby

from budget.chat.text import stand_in
from budget.chat.write import apply_edits
from budget.cutting.spans import Conversation, Edits, Kind, Span
from budget.prompt import ChatRequest
from budget.summaries import briefs
from budget.summaries.store import Series, Summary, SummaryJob, SummaryStore, entry

_OPENING = "[The user's earlier messages, as a list of constraints:\n"
_LISTED = "[In the list of constraints.]"
_LIST_SHARE = 0.3
_TASK_SHARE = 0.4
_NEAR_SHARE = 0.75
_ROOM_SHARE = 0.8
_LEAST_LIST_TOKENS = 32
_CANDIDATES = 64


class ConstraintList:
    """Nothing is planned on a list that may never come: without one, every word stays."""

    def __init__(
        self,
        conversation: Conversation,
        quota: int,
        budget: int,
        store: SummaryStore,
        count: Callable[[str], int],
        *,
        borrow: bool,
    ) -> None:
        self._conversation, self._store, self._count = conversation, store, count
        self._input_tokens = briefs.input_tokens(budget)
        self._list_tokens = max(_LEAST_LIST_TOKENS, int(quota * _LIST_SHARE))
        quota = max(quota, budget // 2) if borrow else quota
        self._words = [
            [span for span in turn.spans if span.kind in (Kind.WORDS, Kind.PASTED) and span.text]
            for turn in conversation.turns
        ]
        task = next(filter(None, self._words), [])
        self._quota, self._room = quota, int((budget - conversation.head_tokens) * _ROOM_SHARE)
        if _tokens(task) <= quota * _TASK_SHARE:
            self._quota -= _tokens(task)
            task.clear()
        self.entered_now = False
        """Whether this request is the first that could use the list that it does."""

    def apply(self, request: ChatRequest, exempt_turns: int) -> ChatRequest:
        due, stepped_at = self._schedule(exempt_turns)
        if not due:
            return request
        series = Series("constraints", self._conversation, self._list_tokens, self._store)
        newest, step = len(self._words) - 1, None
        if stepped_at is not None:
            # A list that was too late for its step gets further chances, ever further apart.
            stepped_at += 1 << (newest - stepped_at).bit_length() >> 1
            step = (stepped_at, 0)
        used = series.used(due[-_CANDIDATES:], step, range(stepped_at or 0), self._least_turn())
        self._order(series, due)
        self.entered_now = bool(used.text) and stepped_at == newest
        return self._replace(request, used) if used.text else request

    def _schedule(self, exempt_turns: int) -> tuple[list[int], int | None]:
        """The turns up to which a list is wanted, and the last at which one should have entered."""
        due: list[int] = []
        stepped_at = None
        used = listable = 0
        for turn, words in enumerate(self._words):
            earlier, used = used, used + _tokens(words)
            is_near = used > self._quota * _NEAR_SHARE
            # In a tool loop, the message that is being worked on lies many turns back.
            if words and is_near and not listable and earlier > 1.5 * self._list_tokens:
                due.append(turn - 1)
                listable = earlier
            if listable and used > self._quota and turn >= exempt_turns:
                stepped_at, used, listable = turn, used - listable + self._list_tokens, 0
        return due, stepped_at

    def _least_turn(self) -> int:
        """A list must cover this turn, or the words after it leave no room for the rest."""
        left = self._room - self._list_tokens
        for turn in reversed(range(len(self._words))):
            if (left := left - _tokens(self._words[turn])) < 0:
                return turn
        return -1

    def _order(self, series: Series, due: Sequence[int]) -> None:
        """As far as one request can read. The user's words are never shortened to fit it."""
        earlier, last = series.latest, -1
        left = self._input_tokens - self._list_tokens
        wanted = set(due)
        for turn in range(earlier.turn + 1, due[-1] + 1):
            if (left := left - _tokens(self._words[turn])) >= 0 and turn in wanted:
                last = turn
        if last < 0:
            return
        texts = [span.text for words in self._words[earlier.turn + 1 : last + 1] for span in words]
        text_tokens = self._list_tokens - self._count(_OPENING) // 2

        def request() -> ChatRequest:
            lines = [f"Earlier list:\n{earlier.text}"] if earlier.text else []
            material = "\n".join([*lines, *(f"User: {text}" for text in texts)])
            return briefs.brief(material, briefs.CONSTRAINTS, briefs.CONSTRAINTS_FORM, text_tokens)

        def stored(text: str) -> str | None:
            listed = briefs.accepted(text, text_tokens, self._count)
            return listed and entry(Summary(last, listed), originals=texts)

        self._store.enqueue(SummaryJob(series.keys[last], "constraints", request, stored))

    def _replace(self, request: ChatRequest, listed: Summary) -> ChatRequest:
        """The list stands where the last of its messages did."""
        spans = [span for words in self._words[: listed.turn + 1] for span in words]
        texts = dict.fromkeys(spans, "") | {spans[-1]: f"{_OPENING}{listed.text}]\n"}
        messages = apply_edits(request, self._conversation, Edits(texts, ()))["messages"]
        for index, _ in groupby(spans, lambda span: span.address[0]):
            if not messages[index]["content"]:
                messages[index] = stand_in(messages[index], _LISTED)
        return {**request, "messages": messages}


def _tokens(spans: list[Span]) -> int:
    return sum(span.tokens + span.frame_tokens for span in spans)
