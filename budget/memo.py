"""Remembers the results of pure functions, within a bound on memory."""

import json
import secrets
import sys
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, TypeVar

import orjson
from xxhash import xxh3_128_digest

T = TypeVar("T")
_ENTRY_BYTES = 400


class Memo:
    """Two generations: when the young one is full, it becomes the old one.

    Text is keyed by its digest and by its owner, a tenant's counter, so that no tenant can learn
    from timing what another has sent. A hit in the young generation takes no lock.
    """

    def __init__(self, max_bytes: int = 32 << 20) -> None:
        self._generation_bytes = max_bytes // 2
        self._young: dict[Hashable, Any] = {}
        self._old: dict[Hashable, Any] = {}
        self._young_bytes = 0
        self._lock = Lock()
        self._seed = secrets.randbits(64)

    def get(self, owner: Hashable, purpose: Hashable, data: object, make: Callable[[], T]) -> T:
        """`make()`, which must depend on the other arguments alone and return a flat value."""
        key = (owner, purpose, xxh3_128_digest(_bytes(data), self._seed))
        value: T | None = self._young.get(key)
        if value is not None:
            return value
        value = self._old.get(key)
        if value is None:
            value = make()
        size = _ENTRY_BYTES + sys.getsizeof(value)
        with self._lock:
            if self._young_bytes + size > self._generation_bytes:
                self._old, self._young, self._young_bytes = self._young, {}, 0
            self._young[key] = value
            self._young_bytes += size
        return value


def _bytes(data: object) -> bytes:
    try:
        return orjson.dumps(data)
    except TypeError:  # half a surrogate pair, a huge integer or deep nesting
        return json.dumps(data).encode()
