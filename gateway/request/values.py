"""Parsed JSON is measured one level at a time, which runs at the speed of C."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from budget.serving import POOL_MARK, checkpoint
from gateway.base.errors import invalid

MAX_DEPTH = 128
TOO_DEEP = f"The body is nested deeper than the limit of {MAX_DEPTH} levels."
MEDIA_ID = "uuid"
DOCUMENT_TYPES = ("document", "search_result")
_RARE_KEYS = frozenset((MEDIA_ID, POOL_MARK))


@dataclass(frozen=True, slots=True)
class Contents:
    """The contents are what a survey has found in some JSON."""

    values: int = 0
    rare: frozenset[str] = frozenset()
    """The gateway edits objects with these keys or types. If there are none, it need not search."""

    def __add__(self, other: "Contents") -> "Contents":
        return Contents(self.values + other.values, self.rare | other.rare)


def survey(values: list[Any], depth: int = 1) -> Contents:
    """Return the contents of values that stand at this depth. Raise a 400 if they go too deep."""
    count, objects = 0, list[dict[str, Any]]()
    for level_depth, (level, level_objects) in enumerate(_levels(values), depth):
        if level_depth > MAX_DEPTH and any(isinstance(value, dict | list) for value in level):
            raise invalid(TOO_DEEP)
        count += len(level)
        objects += level_objects
    types = list(map(dict.get, objects, repeat("type")))
    keys = _RARE_KEYS.intersection(chain.from_iterable(objects))
    return Contents(count, keys.union(filter(types.__contains__, DOCUMENT_TYPES)))


def memory_bytes(values: list[Any]) -> int:
    """Return the memory that some values and their keys take. What they share counts once.

    Hash them first: a string that is not ASCII keeps a copy in UTF-8 once it has been serialized.
    """
    held: dict[int, object] = {}
    for level, objects in _levels(values):
        for found in (level, list(chain.from_iterable(objects))):
            held.update(zip(map(id, found), found, strict=True))
    return sum(map(sys.getsizeof, held.values()))


def _levels(level: list[Any]) -> Iterator[tuple[list[Any], list[dict[str, Any]]]]:
    """Yield the values at each depth, and those of them that are objects."""
    while level:
        checkpoint()
        objects = list(filter(dict.__instancecheck__, level))
        yield level, objects
        lists = filter(list.__instancecheck__, level)
        level = [*chain.from_iterable(map(dict.values, objects)), *chain.from_iterable(lists)]
