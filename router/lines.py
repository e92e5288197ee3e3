"""Follows each line of prompts that extend each other, and keeps its seat while it returns."""

from collections import OrderedDict
from dataclasses import dataclass

from router.habits import Habits
from router.hashing import BLOCK_TOKENS, Prefix
from router.seats import Seats
from router.worker import Worker

SEATED_SHARE = 0.25
"""Between turns, a line keeps its seat only if at least this share of its kind return."""
_MOST_OVERBOOKING = 4


@dataclass(slots=True, eq=False)
class Line:
    worker: Worker
    kind: int | None
    head: int = 0
    tokens: int = 0
    last_block: int = 0
    digest: int = 0
    """This and the three before it describe the line's latest prompt."""
    seats: Seats | None = None
    in_flight: int = 0
    idle_since: float = 0.0
    shares_head: bool = False
    """Another live line opened the same way, so the head alone does not name this one."""

    def is_extended_by(self, prefix: Prefix) -> bool:
        return self.tokens < prefix.tokens and prefix.hash_first(self.tokens) == self.digest

    def unseat(self) -> None:
        if self.seats is not None:
            self.seats.free(self)
            self.seats = None


class Lines:
    def __init__(self) -> None:
        self.habits = Habits()
        self.max_lines = 0
        self._known: OrderedDict[Line, None] = OrderedDict()
        self._expected: OrderedDict[Line, None] = OrderedDict()
        self._by_head: dict[int, Line] = {}
        self._by_block: dict[int, Line] = {}

    def find(self, prefix: Prefix) -> Line | None:
        """The line that a prompt continues: by extending it or, as after a cut, by its head."""
        named = self._by_head.get(prefix.conversation_key)
        if named and named.is_extended_by(prefix):
            return named
        for digest in filter(self._by_block.__contains__, reversed(prefix.block_hashes)):
            if self._by_block[digest].is_extended_by(prefix):
                return self._by_block[digest]
        if not named or named.shares_head or named.in_flight:
            return None
        return None if named.digest == prefix.hash_first(prefix.tokens) else named

    def enter(self, line: Line | None, prefix: Prefix, worker: Worker, arrived_at: float) -> Line:
        named = self._by_head.get(prefix.conversation_key)
        if line is None:
            line = Line(worker, kind_of(prefix))
        else:
            self._note_return(line, arrived_at)
            if not line.is_extended_by(prefix):
                # It may be another conversation after all. The old line would then be back.
                line.unseat()
                line = Line(worker, None)
                named = None
        if named and named is not line and (named.in_flight or named in self._expected):
            line.shares_head = True
        self._unlist(line)
        line.worker, line.head, line.tokens = worker, prefix.conversation_key, prefix.tokens
        line.last_block, line.digest = prefix.block_hashes[-1], prefix.hash_first(prefix.tokens)
        line.in_flight += 1
        self._known[line] = None
        self._by_head[line.head] = self._by_block[line.last_block] = line
        if line.seats is not worker.seats:
            line.unseat()
        line.seats = worker.seats
        line.seats.book(line, prefix)
        while len(self._known) > self.max_lines:
            self._drop(next(iter(self._known)))
        return line

    def leave(self, line: Line, prefix: Prefix, output_tokens: int, now: float) -> None:
        line.in_flight -= 1
        if line.in_flight or line not in self._known:
            return
        line.idle_since = now
        self._expected[line] = None
        unlikely = self.habits.return_share(line.kind) < SEATED_SHARE
        if unlikely or line.worker.fill > _MOST_OVERBOOKING:
            line.unseat()
        elif line.seats is not None and line.tokens == prefix.tokens:
            line.seats.book(line, prefix, output_tokens)

    def abandon(self, line: Line) -> None:
        """The worker never ran the prompt."""
        line.in_flight -= 1
        if not line.in_flight:
            self._drop(line)

    def expire(self, now: float) -> None:
        since = now - self.habits.seat_seconds
        while self._expected and (line := next(iter(self._expected))).idle_since < since:
            self._end(line)

    def _note_return(self, line: Line, arrived_at: float) -> None:
        late = not line.in_flight and line not in self._expected
        gap_seconds = 0.0 if line.in_flight else max(0.0, arrived_at - line.idle_since)
        self.habits.note_return(line.kind, gap_seconds, late=late)
        self._expected.pop(line, None)
        line.kind = None

    def _end(self, line: Line) -> None:
        line.unseat()
        if line in self._expected:
            del self._expected[line]
            self.habits.note_end(line.kind)

    def _drop(self, line: Line) -> None:
        self._end(line)
        self._unlist(line)

    def _unlist(self, line: Line) -> None:
        self._known.pop(line, None)
        if self._by_head.get(line.head) is line:
            del self._by_head[line.head]
        if self._by_block.get(line.last_block) is line:
            del self._by_block[line.last_block]


def kind_of(prefix: Prefix) -> int:
    return prefix.block_hashes[prefix.tokens >= BLOCK_TOKENS]
