"""What has been seen lately, within a bound. Each store drops its older half when it fills."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from math import inf
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Each value stands under several keys."""

    def __init__(self, max_bytes: int) -> None:
        self._half_bytes = max_bytes // 2
        self._young: dict[Hashable, T] = {}
        self._old: dict[Hashable, T] = {}
        self._young_bytes = 0
        self._paid: set[int] = set()

    def get(self, key: Hashable) -> T | None:
        return self._young.get(key) or self._old.get(key)

    def put(
        self, keys: Sequence[Hashable], value: T, size_bytes: int, shared: tuple[int, int] = (0, 0)
    ) -> None:
        """`shared` is the name and the size of a part that many values hold. It counts once."""
        part, part_bytes = shared
        if size_bytes + part_bytes > self._half_bytes:
            return
        self._young_bytes += size_bytes if part in self._paid else size_bytes + part_bytes
        if self._young_bytes > self._half_bytes:
            self._old, self._young, self._paid = self._young, {}, set()
            self._young_bytes = size_bytes + part_bytes
        self._paid.add(part)
        for key in keys:
            self._young[key] = value

    def drop(self, keys: Sequence[Hashable], value: T, size_bytes: int) -> None:
        held = [key for key in keys if self._young.get(key) is value]
        for key in held:
            self._young.pop(key, None)
        if held:
            self._young_bytes -= size_bytes


class SeenBlocks:
    """Stands for one cache that every worker shares and that is far larger than theirs."""

    def __init__(self, max_blocks: int) -> None:
        self._half_blocks = max_blocks // 2
        self._young: dict[int, float] = {}
        self._old: dict[int, float] = {}

    def add(self, chain: list[int], arrived_at: float) -> int:
        """Takes in a chain of block hashes, and says how many of its links had arrived before.

        Replies end in any order, so a block that is known may have come with a later request.
        """
        if len(self._young) >= self._half_blocks:
            self._old, self._young = self._young, {}
        young, old = self._young, self._old
        links = bisect_left(chain, True, key=lambda digest: young.get(digest, inf) >= arrived_at)
        young.update(dict.fromkeys(chain[links:], arrived_at))
        if links < len(chain) and chain[links] in old:
            return bisect_left(chain, True, links, key=lambda d: old.get(d, inf) >= arrived_at)
        return links
