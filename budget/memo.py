"""The memo caches the results of pure functions, within one bound on memory."""

import secrets
import sys
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import is_dataclass
from threading import Lock
from typing import Any, Self, TypeVar

from xxhash import xxh3_64_intdigest, xxh3_128_digest

from budget.history import Digests, serialize

T = TypeVar("T")
MAX_BYTES = 512 << 20
IDLE_BYTES, IDLE_SECONDS = 96 << 20, 300
"""Past this size the memo evicts what has been unused this long: most conversations have ended."""
_MARK_SECONDS = 5
_SPARE_SHARE = 0.6
_FLAT, _COLLECTIONS = (str, bytes, int, float), (tuple, list, set, frozenset, dict)
_ENTRY_BYTES = 220  # a place in the table, the size, and what the allocator adds to key and value


class Memo:
    """A memo is a cache whose views share one bound. A process has one, which threads can share.

    A value is text, bytes, a number, a collection or dataclass of these, or an object whose
    `__sizeof__` counts all that it holds. It is never None, and is not changed once it is cached.
    """

    def __init__(
        self, max_bytes: int = MAX_BYTES, clock: Callable[[], float] = time.monotonic
    ) -> None:
        entries = _Entries(max_bytes, clock)
        self.find, self.find_all, self.put = entries.find, entries.find_all, entries.put
        """These take keys as they are, which all views share."""
        self.spare_bytes = entries.spare_bytes
        """What saves little time for its size is cached only while there is spare room."""
        self._pop = entries.pop
        self._seed = secrets.randbits(64)  # secret, so that nobody can prepare a hash collision

    def view(self) -> Self:
        """Returns a memo that keeps its owners' results apart, in the same bound."""
        view = copy(self)
        view._seed = secrets.randbits(64)
        return view

    def get(self, owner: Hashable, purpose: Hashable, data: object, make: Callable[[], T]) -> T:
        """Returns the cached `make()`, which the view and the other arguments must determine.

        The owner is a cache salt's counter, so that no tenant learns from timing what another has
        sent. Only its hash is kept.
        """
        key = xxh3_128_digest(serialize(data), self._seed_of(owner, purpose))
        value: T | None = self.find(key)
        if value is None:
            self.put(key, value := make())
        return value

    def take(
        self, owner: Hashable, purpose: Hashable, digests: Digests, counts: Iterable[int]
    ) -> tuple[int, Any]:
        """Removes and returns the state that was stored for the first of these counts of items.

        The count comes first. If there is no state, it returns 0 and None.
        """
        seed = self._seed_of(owner, purpose)
        for count in counts:
            if (state := self._pop(digests.key(count, seed))) is not None:
                return count, state
        return 0, None

    def store(
        self, owner: Hashable, purpose: Hashable, digests: Digests, count: int, state: object
    ) -> None:
        """Caches a state, which the first `count` items must determine."""
        self.put(digests.key(count, self._seed_of(owner, purpose)), state)

    def _seed_of(self, owner: Hashable, purpose: Hashable) -> int:
        return xxh3_64_intdigest(repr((hash(owner), purpose)).encode(), self._seed)


class _Entries:
    """The entries are an LRU cache, in which a hit takes no lock and reads no clock."""

    def __init__(self, max_bytes: int, clock: Callable[[], float]) -> None:
        self._max_bytes, self._clock = max_bytes, clock
        self._marks: deque[float] = deque()
        """A mark is a time that is also an entry's key. All entries before it are unused since."""
        self._sized: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._lock = Lock()

    def spare_bytes(self) -> int:
        return int(self._max_bytes * _SPARE_SHARE) - self._bytes

    def find(self, key: Hashable) -> Any:
        """Returns the value that was put under a key, or None."""
        if (entry := self._sized.get(key)) is None:
            return None
        try:
            self._sized.move_to_end(key)
        except KeyError:  # another thread has just evicted it
            return None
        return entry[0]

    def find_all(self, keys: Sequence[Hashable]) -> list[Any]:
        """Returns the value under each key, or raises `KeyError`."""
        deque(map(self._sized.move_to_end, keys), maxlen=0)
        return [value for value, _ in map(self._sized.__getitem__, keys)]

    def pop(self, key: Hashable) -> Any:
        """Removes and returns the value that was put under a key, or returns None."""
        if key not in self._sized:
            return None
        with self._lock:
            value, size = self._sized.pop(key, (None, 0))
            self._bytes -= size
        return value

    def put(self, key: Hashable, value: object) -> None:
        size = _ENTRY_BYTES + _bytes_of(key) + _bytes_of(value)
        if size > self._max_bytes // 2:
            return
        with self._lock:
            now, marks = self._clock(), self._marks
            if not marks or now - marks[-1] > _MARK_SECONDS:
                marks.append(now)
                self._add(now, None, _ENTRY_BYTES)
            # Idle entries go a few at a time, so that no call has to free them all.
            idle_limit = max(IDLE_BYTES, self._bytes - size)
            self._add(key, value, size)
            while self._bytes > idle_limit and now - marks[0] > IDLE_SECONDS:
                self._evict()
            while self._bytes > self._max_bytes:
                self._evict()

    def _add(self, key: Hashable, value: object, size: int) -> None:
        self._bytes += size - self._sized.pop(key, (None, 0))[1]
        self._sized[key] = value, size

    def _evict(self) -> None:
        key, (_, size) = self._sized.popitem(last=False)
        self._bytes -= size
        if self._marks and key is self._marks[0]:
            self._marks.popleft()


def _bytes_of(value: object) -> int:
    """Returns the memory of a value and of all that it holds."""
    size = sys.getsizeof(value)
    if isinstance(value, _FLAT):
        return size
    if isinstance(value, _COLLECTIONS):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        is_flat = set(map(type, items)).issubset(_FLAT)
        return size + sum(map(sys.getsizeof if is_flat else _bytes_of, items))
    if is_dataclass(value) and "__sizeof__" not in vars(type(value)):
        return size + sum([_bytes_of(getattr(value, name)) for name in value.__dataclass_fields__])
    return size
