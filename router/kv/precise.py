"""An engine's KV events say exactly what its prefix cache holds."""

from array import array
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterable
from typing import TypeVar

from router.hashing import TOKEN_BYTES, Prefix, hash_blocks, hash_scope
from router.kv.events import BlockRemoved, BlockStored, EngineHash, Tier

_Key = TypeVar("_Key")
_SEARCHED_BYTES = 512 * TOKEN_BYTES


class PreciseIndex:
    """The precise index maps vLLM's block hashes to the router's, and counts copies of a block."""

    def __init__(self, in_flight: Iterable[Prefix]) -> None:
        self.max_tokens = dict.fromkeys(Tier, 0)
        """Each tier is bounded, in case removals are lost."""
        self._in_flight = in_flight
        self.now = 0.0
        """Events count as happening at this time."""
        self.clear()

    def clear(self) -> None:
        self.block_tokens = 0
        """The engine's block size is the largest that the GPU has stored, or 0 before the first."""
        self._tiers: dict[Tier, OrderedDict[EngineHash, int]] = {t: OrderedDict() for t in Tier}
        self._copies: dict[int, int] = {}
        self._gpu_duplicates: dict[EngineHash, int] = {}
        self._stored_at: dict[EngineHash, float] = {}
        """Only the last block of each event has an entry."""
        self.evicted_until: float | None = None
        """The newest block that was evicted had been stored then, so all older use is gone."""
        self._inferred_ancestors: dict[EngineHash, list[int]] = {}

    def cached_tokens(self, prefix: Prefix) -> int:
        """Return the hit as vLLM counts it: in whole blocks, and never with the last token."""
        hashes, copies = prefix.block_hashes_at(self.block_tokens), self._copies
        usable = max(0, prefix.tokens - 1) // self.block_tokens + 1
        blocks = bisect_left(hashes, True, 1, usable, key=lambda h: h not in copies) - 1
        return blocks * self.block_tokens

    def holds(self, prefix: Prefix, tokens: int) -> bool:
        hashes = prefix.block_hashes_at(self.block_tokens)
        blocks = -(-tokens // self.block_tokens)
        return blocks < len(hashes) and hashes[blocks] in self._copies

    def store(self, event: BlockStored) -> None:
        hashes, ids, on_gpu = event.hashes, event.token_ids, self._tiers[Tier.GPU]
        if event.tier is Tier.CPU and all(engine_hash in on_gpu for engine_hash in hashes):
            for engine_hash in hashes:
                self._add(engine_hash, on_gpu[engine_hash], Tier.CPU)
            return
        if not hashes or not ids or len(ids) % len(hashes):
            return
        block_tokens = len(ids) // len(hashes)
        if event.tier is Tier.GPU and block_tokens > self.block_tokens:
            # A hybrid model also stores a prompt's partial last block, which may have come first.
            self.clear()
            self.block_tokens = block_tokens
        if block_tokens != self.block_tokens:
            return
        packed = array("I", ids).tobytes()
        if (parent_hash := self._parent_hash(event, packed)) is not None:
            ours = hash_blocks(parent_hash, packed, self.block_tokens)[1:]
            for engine_hash, block_hash in zip(hashes, ours, strict=True):
                self._add(engine_hash, block_hash, event.tier)
            if event.tier is Tier.GPU and hashes[-1] in self._tiers[Tier.GPU]:
                self._stored_at[hashes[-1]] = self.now

    def remove(self, event: BlockRemoved) -> None:
        for engine_hash in event.hashes:
            if event.tier is Tier.CPU or not _decrement(self._gpu_duplicates, engine_hash):
                self._drop(engine_hash, event.tier)

    def _parent_hash(self, event: BlockStored, packed_ids: bytes) -> int | None:
        if (parent := event.parent_hash) is None:
            return hash_scope(event.scope)
        for blocks in self._tiers.values():
            if parent in blocks:
                return blocks[parent]
        return self._infer(parent, packed_ids[:_SEARCHED_BYTES]) if event.tier is Tier.GPU else None

    def _infer(self, parent: EngineHash, following_ids: bytes) -> int | None:
        """Index a parent stored before we subscribed, by finding its child in a prompt in flight.

        A system prompt stays cached for weeks, and without this all that follows it would be lost.
        """
        size = self.block_tokens * TOKEN_BYTES
        for prefix in self._in_flight:
            start = prefix.packed_ids.rfind(following_ids)
            if start > 0 and start % size == 0:
                hashes = prefix.block_hashes_at(self.block_tokens)
                *ancestors, block_hash = hashes[1 : start // size + 1]
                self._inferred_ancestors[parent] = ancestors
                for ancestor in ancestors:
                    self._copies[ancestor] = self._copies.get(ancestor, 0) + 1
                self._add(parent, block_hash, Tier.GPU)
                return block_hash
        return None

    def _add(self, engine_hash: EngineHash, block_hash: int, tier: Tier) -> None:
        blocks = self._tiers[tier]
        if engine_hash not in blocks:
            blocks[engine_hash] = block_hash
            self._copies[block_hash] = self._copies.get(block_hash, 0) + 1
            if len(blocks) * self.block_tokens > self.max_tokens[tier]:
                self._drop(next(iter(blocks)), tier)
        elif tier is Tier.GPU:  # vLLM announces each copy of a block, and each copy's removal
            self._gpu_duplicates[engine_hash] = self._gpu_duplicates.get(engine_hash, 0) + 1

    def _drop(self, engine_hash: EngineHash, tier: Tier) -> None:
        if (block_hash := self._tiers[tier].pop(engine_hash, None)) is None:
            return
        _decrement(self._copies, block_hash)
        if tier is Tier.GPU:
            self._gpu_duplicates.pop(engine_hash, None)
            if (stored_at := self._stored_at.pop(engine_hash, None)) is not None:
                self.evicted_until = max(stored_at, self.evicted_until or stored_at)
            for ancestor in self._inferred_ancestors.pop(engine_hash, ()):
                _decrement(self._copies, ancestor)


def _decrement(counts: dict[_Key, int], key: _Key) -> bool:
    """Lower a count, dropping it at zero. Tell whether there was one to lower."""
    count = counts.pop(key, 0)
    if count > 1:
        counts[key] = count - 1
    return count > 0
