"""Folded turns form groups, each of which becomes one record and the messages that it keeps."""

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from budget.records import wording


@dataclass(slots=True)
class FoldGroup:
    start: int
    stop: int
    calls: Counter[str]
    errors: Counter[str]
    lasting_messages: int
    unjoinable_messages: int
    removed_messages: int
    """Lasting text has left this many messages altogether."""
    record_tokens: int = 0
    joined_tokens: int = 0
    """Joining the lasting messages into one saves this much markup."""


class Folds:
    """The groups stay in order of their turns. Unfolded turns may lie between them."""

    def __init__(self, message_tokens: int, count: Callable[[str], int]) -> None:
        self.groups: list[FoldGroup] = []
        self.record_tokens = self.joined_tokens = 0
        self._count = count
        self._opening_tokens = message_tokens + count(wording.FOLD_OPENING) + 1
        self._bridge_tokens = message_tokens + count(wording.BRIDGE)
        self._removed_tokens = count(wording.removed_line(999))
        self._join_tokens = message_tokens - count(wording.JOINER)
        self._line_tokens: dict[tuple[str, bool], int] = {}
        self._first_joinable = 0

    def add(
        self,
        turn: int,
        calls: Counter[str],
        errors: Counter[str],
        joinable: Sequence[bool],
        removed: int,
    ) -> None:
        """Adds a turn. `joinable` has an entry for each message that the turn keeps."""
        unjoinable = joinable.count(False)
        group = FoldGroup(turn, turn + 1, calls, errors, len(joinable), unjoinable, removed)
        place = bisect(self.groups, turn, key=attrgetter("start"))
        self.groups.insert(place, group)
        self._settle(place)

    def remove_message(self, turn: int, joinable: bool) -> None:
        place = bisect(self.groups, turn, key=attrgetter("start")) - 1
        group = self.groups[place]
        group.lasting_messages -= 1
        group.unjoinable_messages -= not joinable
        group.removed_messages += 1
        self._settle(place)

    def join(self, max_tokens: int) -> None:
        """Joins the oldest groups, and their user messages, until the records fit `max_tokens`.

        The last two groups stay apart, so that the user's latest message remains one of its own.
        """
        groups = self.groups
        while self.record_tokens > max_tokens and (place := self._first_joinable) < len(groups) - 3:
            pair = groups[place : place + 2]
            if self._touches_next(place) and not any(g.unjoinable_messages for g in pair):
                self._merge_next(place)
            else:
                self._first_joinable += 1

    def _settle(self, place: int) -> None:
        """A group that keeps no message shares the next one's record."""
        self._recount(self.groups[place])
        for left in (place, place - 1):
            if self._touches_next(left) and not self.groups[left].lasting_messages:
                self._merge_next(left)
        self._first_joinable = max(0, min(self._first_joinable, place - 2))

    def _touches_next(self, place: int) -> bool:
        groups = self.groups
        return 0 <= place < len(groups) - 1 and groups[place].stop == groups[place + 1].start

    def _merge_next(self, place: int) -> None:
        group, later = self.groups[place], self.groups.pop(place + 1)
        group.stop = later.stop
        group.calls.update(later.calls)
        group.errors.update(later.errors)
        group.lasting_messages += later.lasting_messages
        group.unjoinable_messages += later.unjoinable_messages
        group.removed_messages += later.removed_messages
        group.record_tokens += later.record_tokens
        group.joined_tokens += later.joined_tokens
        self._recount(group)

    def _recount(self, group: FoldGroup) -> None:
        tokens = self._opening_tokens + self._removed_tokens * bool(group.removed_messages)
        tokens += 0 if group.lasting_messages else self._bridge_tokens
        for tool in group.calls:
            if (line := (tool, tool in group.errors)) not in self._line_tokens:
                self._line_tokens[line] = self._count(wording.call_line(tool, 99, 99 * line[1]))
            tokens += self._line_tokens[line]
        joins = 0 if group.unjoinable_messages else max(0, group.lasting_messages - 1)
        self.record_tokens += tokens - group.record_tokens
        self.joined_tokens += joins * self._join_tokens - group.joined_tokens
        group.record_tokens, group.joined_tokens = tokens, joins * self._join_tokens
