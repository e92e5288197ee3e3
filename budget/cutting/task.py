"""The task is pinned, unless it leaves no room to go on to a newer question."""

from collections.abc import Sequence

from budget.cutting.state import CutState
from budget.spans import Span


class Task:
    def __init__(self, state: CutState) -> None:
        self._state = state
        self._pinned: list[Span] | None = None

    def add_turn(self, question: Sequence[Span]) -> None:
        """Unpins the task's largest parts while it is too large. What the client pinned stays."""
        state = self._state
        if self._pinned is None:
            typed = [s for s in state.newest if s.pinned and s.speaker == "user" and not s.mark]
            self._pinned = typed or None
            # The client may have added a message, or a part, after one that was refused.
            question = [span for span in typed if span.address[:2] == typed[-1].address[:2]]
        if not (question and self._pinned):
            return
        tokens = state.cost(self._pinned)
        most = (state.settings.tokens - state.pinned_tokens + tokens) * state.params.oversize_share
        if tokens <= most:
            return
        asked, pinned = set(question), []
        for span in sorted(self._pinned, key=lambda span: -span.tokens):
            if tokens > most and span not in asked:
                tokens -= state.cost([span])
                state.unpin(span, question)
            else:
                pinned.append(span)
        self._pinned = pinned
