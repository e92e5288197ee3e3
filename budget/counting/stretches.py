"""Skips the stretches of a conversation that a template has rendered before.

A stretch is a few passes of a local loop. Its key holds all that those passes can read: their
messages and the neighbours, their place, the outer variables and what the namespaces hold. Its
value is all that they do: the ids that they write and what they leave in the namespaces.
"""

import marshal
from collections.abc import Callable
from typing import Any

from jinja2.runtime import Macro, Undefined
from jinja2.utils import Namespace, missing
from xxhash import xxh3_128_digest

from budget.counting.loops import REACH
from budget.memo import Memo

Runs = list[str | bytes]
"""A prompt in the making: text that is still to be encoded, between ids that are known."""

STRETCH_MESSAGES = 8
# Keeps types and key order, fails on all but plain data, and does not depend on reference counts.
_MARSHAL_VERSION = 2
_PURE_GLOBALS = ("raise_exception", "range", "dict", "namespace")
_SEEN = b""


class Stretches:
    """Serves one render. The compiled template calls `begin` for a loop and `skips` for a pass."""

    def __init__(self, memo: Memo, seed: int, settle: Callable[[str], Runs]) -> None:
        """`settle` encodes as much of a text as encodes alike whatever stands around it."""
        self.runs: Runs = []
        self._memo, self._seed, self._settle = memo, seed, settle
        self._items: list[Any] = []
        self._spaces: list[dict[str, Any]] = []
        self._loop_key = b""
        self._index = self._next_start = 0
        self._skipping = False
        self._recording: tuple[bytes, int] | None = None

    def begin(self, loop_name: str, items: object, reads: dict[str, Any], known: Any) -> None:
        """`known` holds the template's own globals."""
        self._index, self._next_start, self._skipping, self._recording = -1, -1, False, None
        if type(items) is not list or len(items) < STRETCH_MESSAGES + 2 * REACH:
            return
        values, spaces = {}, {}
        for name, value in reads.items():
            if isinstance(value, Namespace):
                spaces[name] = value._Namespace__attrs
            elif value is missing or type(value) is Undefined:
                pass
            elif (type(value) is Macro and value.name == name) or (
                name in _PURE_GLOBALS and value is known[name]
            ):
                values[name] = ...
            else:
                values[name] = value
        self._items, self._spaces = items, list(spaces.values())
        shared = len(set(map(id, self._spaces))) < len(spaces)
        if not shared and (key := self._digest(loop_name, values, list(spaces))):
            self._loop_key, self._next_start = key, REACH

    def skips(self) -> bool:
        self._index += 1
        if self._index == self._next_start:
            self._close()
            self._skipping = self._open()
        return self._skipping

    def _open(self) -> bool:
        start = self._index
        stop = self._next_start = start + STRETCH_MESSAGES
        if stop + REACH > len(self._items):
            return False
        near = self._items[start - REACH : stop + REACH]
        if not (key := self._digest(self._loop_key, start, self._spaces, near)):
            return False
        found: bytes | None = self._memo.find(key)
        if found is None:
            # A key that holds the last user message's place, or a media marker, never comes again.
            self._memo.put(key, _SEEN)
        elif found == _SEEN:
            self._recording = key, len(self.runs)
        else:
            runs, spaces = marshal.loads(found)
            self.runs += runs
            for space, contents in zip(self._spaces, spaces, strict=True):
                space.update(contents)
        return bool(found)

    def _close(self) -> None:
        if self._recording:
            (key, first), self._recording = self._recording, None
            self.runs[first:] = runs = self._settle("".join(map(str, self.runs[first:])))
            if packed := _pack((runs, self._spaces)):
                self._memo.put(key, packed)

    def _digest(self, *data: object) -> bytes | None:
        packed = _pack(data)
        return packed and xxh3_128_digest(packed, self._seed)


def _pack(data: Any) -> bytes | None:
    try:
        return marshal.dumps(data, _MARSHAL_VERSION)
    except ValueError:
        return None
