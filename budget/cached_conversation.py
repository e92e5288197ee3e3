"""A cut conversation is cached from turn to turn, so that only its new turns are read and cut.

A cached conversation changes, so a request takes it out of the memo and puts it back when done.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

from budget.context import FitContext
from budget.counting.checkpoints import checkpoint, uninterrupted
from budget.cutting.request import cut_request, per_request_passages
from budget.cutting.settings import CutSettings
from budget.history import History
from budget.prompt import ChatRequest
from budget.reading import Reading
from budget.spans import Conversation
from budget.texts import Texts
from budget.written import WrittenCut

_MAX_CUTS = 4
"""One request may try several cuts: with less room, in another order, or a deep one."""
_SPAN_BYTES, _CUT_SPAN_BYTES, _CUT_BYTES = (
    500,
    900,
    64 << 10,
)  # beside the texts, with some to spare
_SECONDS_PER_MESSAGE, _SECONDS_PER_SPAN = 3e-5, 3e-5


class CachedConversation:
    """The spans of a conversation's latest request, and the cuts that have taken them."""

    def __init__(self, texts: Texts) -> None:
        self.conversation = Conversation((), (), 0, 0)
        self._texts = texts
        self._reading: Reading | None = None
        self._cuts: list[WrittenCut] = []
        self._spans = self._text_bytes = 0

    @classmethod
    @contextmanager
    def taken(cls, context: FitContext, request: ChatRequest, history: History) -> Iterator[Self]:
        """Yields the conversation of a request, which no other request has meanwhile."""
        counter, memo = context.counter, context.memo
        # Some templates print today's date, so a cached size could make replicas cut differently.
        fixed_tokens = context.fixed_tokens(request, is_cached=False)
        purpose = ("cut", context.reading_key(request, fixed_tokens))
        _, cached = memo.take(counter, purpose, history, history.request_ends)
        cached = cached or cls(Texts(counter, memo))
        try:
            with cached._texts.counting_with(counter):
                cached._read(context, request, fixed_tokens)
                yield cached
        finally:
            if cached._reading and cached._reading.is_resumable:
                memo.store(counter, purpose, history, cached._reading.messages, cached)

    @property
    def reading(self) -> Reading:
        assert self._reading
        return self._reading

    def cut(self, settings: CutSettings) -> WrittenCut:
        """Returns the cut of the whole request."""
        conversation = self.conversation
        has_passages = bool(per_request_passages(conversation))
        cut = next((cut for cut in self._cuts if cut.cutter.state.settings == settings), None)
        if cut and not has_passages:
            self._cuts.remove(cut)
            with uninterrupted():  # half a turn would lose the cut
                cut.cutter.resume(conversation)
        else:
            checkpoint(self._spans * _SECONDS_PER_SPAN)
            cut = WrittenCut(cut_request(conversation, settings, self._texts))
        if cut.cutter.is_resumable and not has_passages:
            self._cuts = [cut, *self._cuts][:_MAX_CUTS]
        return cut

    def __sizeof__(self) -> int:
        cuts = (_CUT_BYTES + self._spans * _CUT_SPAN_BYTES + cut.text_bytes for cut in self._cuts)
        return self._text_bytes + self._spans * _SPAN_BYTES + sum(cuts)

    def _read(self, context: FitContext, request: ChatRequest, fixed_tokens: int) -> None:
        known = self._reading.messages if self._reading else 0
        checkpoint((len(request["messages"]) - known) * _SECONDS_PER_MESSAGE)
        new, self._reading = context.read(request, fixed_tokens, self._reading)
        earlier = self.conversation.turns
        if len(new.turns) == self._reading.turns:
            earlier, self._cuts, self._spans, self._text_bytes = (), [], 0, 0
        # The list is a new one, since an earlier request's reports may still read the old.
        self.conversation = replace(new, turns=[*earlier, *new.turns])
        for turn in new.turns:
            self._spans += len(turn.spans)
            self._text_bytes += sum(sys.getsizeof(span.text) for span in turn.spans)
