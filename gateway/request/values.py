"""Parsed JSON is measured one level at a time, which runs at the speed of C."""

import gc
import re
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
_RARE_TEXTS = [f'"{word}"'.encode() for word in (*_RARE_KEYS, *DOCUMENT_TYPES)]
_ESCAPED_LETTER = re.compile(rb"\\u00(?:[67]|2[dD]|5[fF])")


@dataclass(frozen=True, slots=True)
class Contents:
    """The contents are what a survey has found in some JSON."""

    values: int = 0
    rare: frozenset[str] = frozenset()
    """The gateway edits objects with these keys or types. If there are none, it need not search."""

    def __add__(self, other: "Contents") -> "Contents":
        return Contents(self.values + other.values, self.rare | other.rare)


def survey(values: list[Any], text: bytes, depth: int = 1) -> Contents:
    """Return the contents of values that were parsed from a text, and stand at this depth in it.

    Raise a 400 if they go too deep.
    """
    may_be_rare = any(map(text.__contains__, _RARE_TEXTS)) or _ESCAPED_LETTER.search(text)
    count, rare = 0, set[str]()
    for level_depth, level in enumerate(_levels(values), depth):
        if level_depth > MAX_DEPTH and any(isinstance(value, dict | list) for value in level):
            raise invalid(TOO_DEEP)
        count += len(level)
        if may_be_rare:
            objects = list(filter(dict.__instancecheck__, level))
            types = list(map(dict.get, objects, repeat("type")))
            rare.update(filter(types.__contains__, DOCUMENT_TYPES))
            rare.update(_RARE_KEYS.intersection(chain.from_iterable(objects)))
    return Contents(count, frozenset(rare))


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


def _levels(level: list[Any]) -> Iterator[list[Any]]:
    """Yield the values at each depth. They must be as the parser made them."""
    while level:
        checkpoint()
        yield level
        level = gc.get_referents(*level)  # the items of the lists, and the values of the dicts
