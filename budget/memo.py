"""The memo caches the results of pure functions, within one bound on memory."""

import json
import secrets
import sys
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import fields, is_dataclass
from threading import Lock
from typing import Any, Self, TypeVar

import msgspec
from xxhash import xxh3_64_intdigest, xxh3_128, xxh3_128_digest

T = TypeVar("T")
MAX_BYTES = 96 << 20
_ENTRY_BYTES = 100  # a place in the table, and what the allocator adds to a key and a value


class Memo:
    """A memo is a cache whose views share one bound. A process has one, which threads can share.

    A value is text, bytes, a number, a collection or dataclass of these, or an object whose
    `__sizeof__` counts all that it holds. It is never None, and is not changed once it is cached.
    """

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        entries = _Entries(max_bytes)
        self.find, self.put = entries.find, entries.put
        """These take keys as they are, which all views share."""
        self._seed = secrets.randbits(64)  # secret, so that nobody can prepare a hash collision

    def view(self) -> Self:
        """Returns a memo whose `get` and `extend` keep their results apart, in the same bound."""
        view = copy(self)
        view._seed = secrets.randbits(64)
        return view

    def get(self, owner: Hashable, purpose: Hashable, data: object, make: Callable[[], T]) -> T:
        """Returns the cached `make()`, which the view and the other arguments must determine.

        The owner is a cache salt's counter, so that no tenant learns from timing what another has
        sent. Only its hash is kept.
        """
        key = xxh3_128_digest(_serialize(data), self._seed_of(owner, purpose))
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
        hasher = xxh3_128(memoryview(_serialize(items[:known]))[:-1], self._seed_of(owner, purpose))
        before = self.find(hasher.digest())
        hasher.update(b"," * (known > 0) + _serialize(items[known:])[1:-1])
        self.put(hasher.digest(), value := make(before))
        return value

    def _seed_of(self, owner: Hashable, purpose: Hashable) -> int:
        return xxh3_64_intdigest(repr((hash(owner), purpose)).encode(), self._seed)


class _Entries:
    """The entries are an approximate LRU in two generations, in which a usual hit takes no lock.

    A hit in the old generation moves to the young one, which replaces the old one when it is full.
    """

    def __init__(self, max_bytes: int) -> None:
        self._generation_bytes = max_bytes // 2
        self._young: dict[Hashable, Any] = {}
        self._old: dict[Hashable, Any] = {}
        self._young_bytes = 0
        self._lock = Lock()

    def find(self, key: Hashable) -> Any:
        """Returns the value that was put under a key, or None."""
        value = self._young.get(key)
        if value is None and (value := self._old.get(key)) is not None:
            self.put(key, value)
        return value

    def put(self, key: Hashable, value: object) -> None:
        size = _ENTRY_BYTES + _bytes_of(key) + _bytes_of(value)
        if size > self._generation_bytes:
            return
        with self._lock:
            if self._young_bytes + size > self._generation_bytes:
                self._old, self._young, self._young_bytes = self._young, {}, 0
            self._young[key] = value
            self._young_bytes += size


def _bytes_of(value: object) -> int:
    """Returns the memory of a value and of all that it holds."""
    size = sys.getsizeof(value)
    if isinstance(value, bytes | int | str):
        return size
    if isinstance(value, tuple | list | set | frozenset):
        return size + sum(map(_bytes_of, value))
    if isinstance(value, dict):
        return size + sum(map(_bytes_of, [*value, *value.values()]))
    if is_dataclass(value):
        return size + sum(_bytes_of(getattr(value, field.name)) for field in fields(value))
    return size


def _serialize(data: object) -> bytes:
    try:
        return msgspec.json.encode(data)
    except UnicodeEncodeError:  # only the standard library encodes half a surrogate pair
        return json.dumps(data).encode()
