"""Remembers the results of pure functions, within a bound on memory."""

import json
import secrets
import sys
from collections.abc import Callable, Hashable, Sequence
from threading import Lock
from typing import Any, TypeVar

import orjson
from xxhash import xxh3_128, xxh3_128_digest

T = TypeVar("T")
_SLOT_BYTES = 130  # a digest and its place in the table


class Memo:
    """Two generations: a hit in the old one moves to the young one, which replaces it when full.

    So the least recently used entries leave first, and a usual hit is one read with no lock.
    """

    def __init__(self, max_bytes: int = 12 << 20) -> None:
        self._generation_bytes = max_bytes // 2
        self._young: dict[Hashable, Any] = {}
        self._old: dict[Hashable, Any] = {}
        self._young_bytes = 0
        self._lock = Lock()
        self._seed = secrets.randbits(64)

    def get(self, owner: Hashable, purpose: Hashable, data: object, make: Callable[[], T]) -> T:
        """`make()`, which must depend on the other arguments alone and return a flat value.

        The owner is a tenant's counter, so that no tenant learns from timing what another has sent.
        """
        key = (owner, purpose, xxh3_128_digest(_bytes(data), self._seed))
        value: T | None = self.find(key)
        if value is None:
            self.put(key, value := make())
        return value

    def extend(
        self,
        owner: Hashable,
        purpose: Hashable,
        items: Sequence[object],
        known: int,
        make: Callable[[T | None], T],
    ) -> T:
        """For a list that grows: `make` gets its own result for the first `known` items, or None.

        Either way it must return the same.
        """
        hasher = xxh3_128(memoryview(_bytes(items[:known]))[:-1], self._seed)
        before = self.find((owner, purpose, hasher.digest()))
        hasher.update(b"," * (known > 0) + _bytes(items[known:])[1:-1])
        self.put((owner, purpose, hasher.digest()), value := make(before))
        return value

    def find(self, key: Hashable) -> Any:
        """What was put under a key, or None."""
        value = self._young.get(key)
        if value is None and (value := self._old.get(key)) is not None:
            self.put(key, value)
        return value

    def put(self, key: Hashable, value: object) -> None:
        size = _SLOT_BYTES + sys.getsizeof(key) + sys.getsizeof(value)
        if size > self._generation_bytes:
            return
        with self._lock:
            if self._young_bytes + size > self._generation_bytes:
                self._old, self._young, self._young_bytes = self._young, {}, 0
            self._young[key] = value
            self._young_bytes += size


def _bytes(data: object) -> bytes:
    try:
        return orjson.dumps(data)
    except TypeError:  # half a surrogate pair, a huge integer or deep nesting
        return json.dumps(data).encode()
