"""Both of these bounded caches drop their older generation when the newer fills."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from math import inf
from typing import Generic, TypeVar

T = TypeVar("T")


class GenerationalCache(Generic[T]):
    """The cache is bounded in bytes, and stores each value under several keys."""

    def __init__(self, max_bytes: int) -> None:
        self._half_bytes = max_bytes // 2
        self._young: dict[Hashable, T] = {}
        self._old: dict[Hashable, T] = {}
        self._young_bytes = 0
        self._counted_parts: set[int] = set()

    def get(self, key: Hashable) -> T | None:
        return self._young.get(key) or self._old.get(key)

    def put(
        self, keys: Sequence[Hashable], value: T, size_bytes: int, shared: tuple[int, int] = (0, 0)
    ) -> None:
        """Store a value. `shared` is the hash and size of a common part, which counts once."""
        part, part_bytes = shared
        if size_bytes + part_bytes > self._half_bytes:
            return
        self._young_bytes += size_bytes if part in self._counted_parts else size_bytes + part_bytes
        if self._young_bytes > self._half_bytes:
            self._old, self._young, self._counted_parts = self._young, {}, set()
            self._young_bytes = size_bytes + part_bytes
        self._counted_parts.add(part)
        for key in keys:
            self._young[key] = value

    def drop(self, keys: Sequence[Hashable], value: T, size_bytes: int) -> None:
        held = [key for key in keys if self._young.get(key) is value]
        for key in held:
            self._young.pop(key, None)
        if held:
            self._young_bytes -= size_bytes


class SeenBlocks:
    """Recent block hashes are kept as one very large cache for all workers would keep them."""

    def __init__(self, max_blocks: int) -> None:
        self._half_blocks = max_blocks // 2
        self._young: dict[int, float] = {}
        self._old: dict[int, float] = {}

    def add(self, hashes: list[int], arrived_at: float) -> int:
        """Add a prompt's block hashes, and return how many leading ones had arrived before.

        Replies end in any order, so a block that is known may have come with a later request.
        """
        if len(self._young) >= self._half_blocks:
            self._old, self._young = self._young, {}
        young, old = self._young, self._old
        seen = bisect_left(hashes, True, key=lambda h: young.get(h, inf) >= arrived_at)
        young.update(dict.fromkeys(hashes[seen:], arrived_at))
        if seen < len(hashes) and hashes[seen] in old:
            return bisect_left(hashes, True, seen, key=lambda h: old.get(h, inf) >= arrived_at)
        return seen
