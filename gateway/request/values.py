"""Parsed JSON is measured one level at a time, which runs at the speed of C."""

import gc
import sys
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
_VALUES_PER_CHECKPOINT = 1 << 14


@dataclass(frozen=True, slots=True)
class Contents:
    """The contents are what a survey has found in some JSON."""

    values: int = 0
    rare: frozenset[str] = frozenset()
    """The gateway edits objects with these keys or types. If there are none, it need not search."""

    def __add__(self, other: "Contents") -> "Contents":
        return Contents(self.values + other.values, self.rare | other.rare)


def survey(values: list[Any], depth: int = 1) -> Contents:
    """Return the contents of values that stand at this depth. Raise a 400 if they go too deep.

    The values must be as the parser made them.
    """
    count, rare = 0, set[str]()
    while values:
        if depth > MAX_DEPTH and any(isinstance(value, dict | list) for value in values):
            raise invalid(TOO_DEEP)
        for start in range(0, len(values), _VALUES_PER_CHECKPOINT):
            checkpoint()
            rare |= _rare_in(values[start : start + _VALUES_PER_CHECKPOINT])
        count, depth = count + len(values), depth + 1
        values = gc.get_referents(*values)  # the items of the lists, and the values of the dicts
    return Contents(count, frozenset(rare))


def _rare_in(values: list[Any]) -> frozenset[str]:
    objects = list(filter(dict.__instancecheck__, filter(None, values)))
    types = list(map(dict.get, objects, repeat("type")))
    keys = _RARE_KEYS.intersection(chain.from_iterable(objects))
    return keys.union(filter(types.__contains__, DOCUMENT_TYPES))


def memory_bytes(values: list[Any]) -> int:
    """Return the memory that some values and their keys take. What they share counts once.

    Hash them first: a string that is not ASCII keeps a copy in UTF-8 once it has been serialized.
    """
    held: dict[int, object] = {}
    while values:
        checkpoint()
        objects = list(filter(dict.__instancecheck__, values))
        for found in (values, list(chain.from_iterable(objects))):
            held.update(zip(map(id, found), found, strict=True))
        lists = filter(list.__instancecheck__, values)
        values = [*chain.from_iterable(map(dict.values, objects)), *chain.from_iterable(lists)]
    return sum(map(sys.getsizeof, held.values()))
