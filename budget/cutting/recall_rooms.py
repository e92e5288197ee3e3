"""Room is held for recall without searching, so that what recall finds never moves a cut."""

from collections.abc import Sequence
from typing import NamedTuple

from budget.cutting.state import CutState
from budget.spans import Span


class RecallRoom(NamedTuple):
    """The tokens that are held for the recall block of one question."""

    question: Sequence[Span]
    tokens: int


class RecallRooms:
    def __init__(self, state: CutState) -> None:
        self.rooms: list[RecallRoom] = []
        self.tokens = 0
        self._state = state
        self._trigger_tokens = self._most_tokens = 0

    def wanted_tokens(self, trigger_tokens: int) -> int:
        """Returns the room that the newest question should have for recall."""
        return self._share_tokens(trigger_tokens) if self._state.question else 0

    def open(self) -> None:
        """Holds room for a new question. The last one's block stays after a long tool loop."""
        if self._most_tokens:
            tokens = self._useful_tokens()
            if self.rooms and not self._stays(self.rooms[-1], tokens):
                self.tokens -= self.rooms.pop().tokens
            self._hold(tokens)

    def renew(self, trigger_tokens: int) -> None:
        """A step changes the prefix anyway, so old blocks go. The newest gets what is free."""
        state = self._state
        self.rooms, self.tokens, self._trigger_tokens = [], 0, trigger_tokens
        most_tokens = state.cut_quotable_tokens * 3 // 4
        self._most_tokens = min(self._share_tokens(trigger_tokens), most_tokens)
        if state.question:
            self._hold(min(self._useful_tokens(), trigger_tokens - state.tokens))

    def _share_tokens(self, trigger_tokens: int) -> int:
        state, params = self._state, self._state.params
        room = max(0, trigger_tokens - state.pinned_tokens) if state.settings.recall else 0
        return min(int(room * params.recall_share), params.max_recall_tokens)

    def _useful_tokens(self) -> int:
        return min(self._most_tokens, (self._trigger_tokens - self._state.lasting_tokens) * 2 // 3)

    def _stays(self, room: RecallRoom, new_tokens: int) -> bool:
        state = self._state
        loop = range(room.question[0].turn + 1, state.turn)
        recomputed = sum(state.cost(state.spans_of(number)) for number in loop)
        has_room = state.tokens + self.tokens + new_tokens <= self._trigger_tokens
        return has_room and recomputed >= room.tokens * state.params.old_recall_cost

    def _hold(self, tokens: int) -> None:
        if tokens >= self._state.params.least_recall_tokens:
            self.rooms.append(RecallRoom(self._state.question, tokens))
            self.tokens += tokens
