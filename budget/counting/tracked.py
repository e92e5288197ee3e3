"""Tracked messages stand for `messages` in a template, and note how far it has read them."""

from collections.abc import Callable, Iterator
from math import inf
from typing import Any

from budget.counting.shapes import Json


class NotResumableError(Exception):
    """The request has to be rendered whole."""


class Reads:
    """The reads of one render. A message is rebuilt for the template only when it is read."""

    def __init__(self, rebuilt: list[Json | None], rebuild: Callable[[int], Json]) -> None:
        self.count = len(rebuilt)
        self.reach: float = 0
        """What was read is the same in any conversation that begins with this many messages."""
        self._rebuilt, self._rebuild = rebuilt, rebuild

    def message(self, index: int) -> Json:
        if index >= self.reach:
            self.reach = index + 1 if index < self.count else inf
        if (message := self._rebuilt[index]) is None:
            message = self._rebuilt[index] = self._rebuild(index)
        return message

    def messages(self, start: int) -> Iterator[Json]:
        yield from map(self.message, range(start, self.count))
        self.reach = inf

    def length(self, start: int) -> int:
        self.reach = inf
        return max(0, self.count - start)


class TrackedMessages:
    """The messages from `start` on. They act as a list does, or raise an error.

    Every attribute is private, since a template could otherwise read it.
    """

    __slots__ = ("_reads", "_start")

    def __init__(self, reads: Reads, start: int = 0) -> None:
        self._reads, self._start = reads, start

    def __getitem__(self, place: int | slice) -> Any:
        if isinstance(place, slice):
            start = 0 if place.start is None else place.start
            if place.stop is None and place.step is None and type(start) is int and start >= 0:
                return TrackedMessages(self._reads, self._start + start)
            return list(self)[place]
        if type(place) is not int or place < 0:
            place = range(len(self))[place]
        return self._reads.message(self._start + place)

    def __iter__(self) -> Iterator[Json]:
        return self._reads.messages(self._start)

    def __len__(self) -> int:
        return self._reads.length(self._start)

    def __add__(self, other: list[Any]) -> list[Any]:
        return list(self) + other

    def __radd__(self, other: list[Any]) -> list[Any]:
        return other + list(self)

    def __eq__(self, other: object) -> bool:
        return list(self) == other

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return repr(list(self))

    def __getattr__(self, name: str) -> Any:
        if hasattr(list, name):
            raise NotResumableError
        raise AttributeError(name)


def start_of(messages: TrackedMessages) -> int:
    return messages._start
