"""One engine's prefix cache, as its KV events describe it."""

from array import array
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from router.hashing import TOKEN_BYTES, Prefix, hash_blocks, hash_scope

BlockHash = int | bytes
"""The engine's own name for a block. It is never recomputed, so any hash algorithm will do."""

_Key = TypeVar("_Key")
_ANCHOR_BYTES = 512 * TOKEN_BYTES


class Mirror:
    """Translates the engine's hashes into our digests, and counts the copies of each block."""

    block_tokens: int
    """0 until a block has been stored."""

    def __init__(self, in_flight: Iterable[Prefix], most_tokens: int) -> None:
        self.most_tokens = most_tokens
        """Bounds each tier, in case removals are lost."""
        self._in_flight = in_flight
        self.clear()

    def tokens(self, prefix: Prefix) -> int:
        """What the engine would report: whole blocks, and never the last token."""
        chain, copies = prefix.block_hashes_at(self.block_tokens), self._copies
        usable = max(0, prefix.tokens - 1) // self.block_tokens + 1
        links = bisect_left(chain, True, 1, usable, key=lambda digest: digest not in copies)
        return (links - 1) * self.block_tokens

    def holds(self, prefix: Prefix, tokens: int) -> bool:
        return (
            prefix.block_hashes_at(self.block_tokens)[tokens // self.block_tokens] in self._copies
        )

    def store(
        self,
        hashes: Sequence[BlockHash],
        parent: BlockHash | None,
        ids: Sequence[int],
        *,
        scope: str,
        offloaded: bool = False,
    ) -> None:
        """`scope` matters only without a parent. An offloaded block may come without its ids."""
        if offloaded and all(name in self._tiers[False] for name in hashes):
            for name in hashes:
                self._add(name, self._tiers[False][name], offloaded)
            return
        if not hashes or not ids or len(ids) % len(hashes):
            return
        self.block_tokens = self.block_tokens or len(ids) // len(hashes)
        if self.block_tokens * len(hashes) != len(ids):
            return
        packed = array("I", ids).tobytes()
        start = hash_scope(scope) if parent is None else self._digest(parent, packed, offloaded)
        if start is not None:
            digests = hash_blocks(start, packed, self.block_tokens)[1:]
            for name, digest in zip(hashes, digests, strict=True):
                self._add(name, digest, offloaded)

    def remove(self, hashes: Iterable[BlockHash], *, offloaded: bool = False) -> None:
        for name in hashes:
            if offloaded or not _count_down(self._duplicates, name):
                self._drop(name, offloaded)

    def clear(self) -> None:
        self.block_tokens = 0
        self._tiers: dict[bool, OrderedDict[BlockHash, int]] = {
            offloaded: OrderedDict() for offloaded in (False, True)
        }
        self._copies: dict[int, int] = {}
        self._duplicates: dict[BlockHash, int] = {}
        self._ancestors: dict[BlockHash, list[int]] = {}

    def _digest(self, parent: BlockHash, packed: bytes, offloaded: bool) -> int | None:
        for tier in self._tiers.values():
            if parent in tier:
                return tier[parent]
        return None if offloaded else self._anchor(parent, packed[:_ANCHOR_BYTES])

    def _anchor(self, parent: BlockHash, opening: bytes) -> int | None:
        """Place a parent that was stored before we listened, by a request of ours that it serves.

        A system prompt stays cached for weeks, and without this all that follows it would be lost.
        """
        size = self.block_tokens * TOKEN_BYTES
        for prefix in self._in_flight:
            start = prefix.packed_ids.rfind(opening)
            if start > 0 and start % size == 0:
                *ancestors, digest = prefix.block_hashes_at(self.block_tokens)[
                    1 : start // size + 1
                ]
                self._ancestors[parent] = ancestors
                for ancestor in ancestors:
                    self._copies[ancestor] = self._copies.get(ancestor, 0) + 1
                self._add(parent, digest, False)
                return digest
        return None

    def _add(self, name: BlockHash, digest: int, offloaded: bool) -> None:
        tier = self._tiers[offloaded]
        if name not in tier:
            tier[name] = digest
            self._copies[digest] = self._copies.get(digest, 0) + 1
            if len(tier) * self.block_tokens > self.most_tokens:
                self._drop(next(iter(tier)), offloaded)
        elif not offloaded:  # vLLM announces each copy of a block, and each copy's removal
            self._duplicates[name] = self._duplicates.get(name, 0) + 1

    def _drop(self, name: BlockHash, offloaded: bool) -> None:
        digest = self._tiers[offloaded].pop(name, None)
        if digest is None:
            return
        _count_down(self._copies, digest)
        if not offloaded:
            self._duplicates.pop(name, None)
            for ancestor in self._ancestors.pop(name, ()):
                _count_down(self._copies, ancestor)


def _count_down(counts: dict[_Key, int], key: _Key) -> bool:
    count = counts.pop(key, 0)
    if count > 1:
        counts[key] = count - 1
    return count > 0
