"""The memo caches the results of pure functions, within a bound on memory."""

import json
import secrets
import sys
from collections.abc import Callable, Hashable, Sequence
from threading import Lock
from typing import Any, TypeVar

import msgspec
from xxhash import xxh3_128, xxh3_128_digest

T = TypeVar("T")
_SLOT_BYTES = 130  # a digest and its place in the table


class Memo:
    """A memo is an approximate LRU cache in two generations, in which a usual hit takes no lock.

    A hit in the old generation moves to the young one, which replaces the old one when it is full.
    """

    def __init__(self, max_bytes: int = 12 << 20) -> None:
        self._generation_bytes = max_bytes // 2
        self._young: dict[Hashable, Any] = {}
        self._old: dict[Hashable, Any] = {}
        self._young_bytes = 0
        self._lock = Lock()
        self._seed = secrets.randbits(64)

    def get(self, owner: Hashable, purpose: Hashable, data: object, make: Callable[[], T]) -> T:
        """Returns the cached `make()`, which must be a flat value that the other arguments
        determine.

        The owner is a tenant's counter, so that no tenant learns from timing what another has sent.
        """
        key = (owner, purpose, xxh3_128_digest(_serialize(data), self._seed))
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
        """Caches and returns a result for a list that grows from call to call.

        `make` gets its cached result for the first `known` items, or None, and must return the same
        value either way.
        """
        hasher = xxh3_128(memoryview(_serialize(items[:known]))[:-1], self._seed)
        before = self.find((owner, purpose, hasher.digest()))
        hasher.update(b"," * (known > 0) + _serialize(items[known:])[1:-1])
        self.put((owner, purpose, hasher.digest()), value := make(before))
        return value

    def find(self, key: Hashable) -> Any:
        """Returns the value that was put under a key, or None."""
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


def _serialize(data: object) -> bytes:
    try:
        return msgspec.json.encode(data)
    except UnicodeEncodeError:  # only the standard library encodes half a surrogate pair
        return json.dumps(data).encode()
