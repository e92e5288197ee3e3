"""An estimate of one worker's prefix cache, kept the way vLLM keeps its block pool."""

from bisect import bisect_left
from collections import OrderedDict
from dataclasses import dataclass
from itertools import islice

from xxhash import xxh32_digest

from router.prefix import BLOCK_BYTES, BLOCK_TOKENS, TOKEN_BYTES, Prefix

_FINEST_TOKENS = 16
_MARK_BYTES = 256  # nine different continuations of a block, at the finest spacing
_MARKED_AFTER_FORK, _MARKED_AT_END = 128, 8
"""Marking holds up the caller, so a long run of new blocks is marked only near its ends."""


@dataclass(slots=True)
class _Block:
    holders: int = 0
    freed_at: float = 0
    freed: int = 0
    ended: int = 0
    """When a prompt that ends here was last served. This and `freed` count releases."""
    marks: bytes = b""
    """Digests of what followed this block, one for each of the worker's own block boundaries."""


@dataclass(frozen=True, slots=True)
class Match:
    links: int
    """How much of the prefix's chain the index holds."""
    cached_tokens: int
    """What the worker should report: its own whole blocks, and never the last token."""
    served_at: int
    """When a prompt that ends where this match does was served, or 0."""


class PrefixIndex:
    """Blocks are evicted in the order in which their last request ended, tails before heads.

    So a chain can be matched by bisection.
    """

    def __init__(self, cache_tokens: int, block_tokens: int) -> None:
        self._blocks: dict[int, _Block] = {}
        self.digests = self._blocks.keys()
        self._free: OrderedDict[int, _Block] = OrderedDict()
        self._releases = 0
        self.resize(cache_tokens, block_tokens)

    @property
    def tokens(self) -> int:
        return max(0, min(len(self._blocks), self._most_blocks) - 1) * BLOCK_TOKENS

    def resize(self, cache_tokens: int, block_tokens: int) -> None:
        # The first link of a chain stands for the scope and holds no tokens.
        self._most_blocks = cache_tokens // BLOCK_TOKENS + 1 if cache_tokens else 0
        self._block_tokens = block_tokens
        self._mark_stride = -(-_FINEST_TOKENS // block_tokens) * block_tokens * TOKEN_BYTES
        self._evict()

    def clear(self) -> None:
        while self._free:
            self._evict_one()

    def match(self, prefix: Prefix) -> Match:
        links = self._links(prefix.chain)
        if not links or not prefix.tokens:
            return Match(0, 0, 0)
        last = self._blocks[prefix.chain[links - 1]]
        start = matched = (links - 1) * BLOCK_BYTES
        for end in self._boundaries(prefix, start):
            if xxh32_digest(prefix.packed_ids[start:end]) not in last.marks:
                break
            matched = end
        tokens = min(matched // TOKEN_BYTES, prefix.tokens - 1)
        return Match(links, tokens - tokens % self._block_tokens, last.ended)

    def victim_idle_seconds(self, prefix: Prefix, now: float) -> float | None:
        """The median idle time of the blocks that a prompt would evict. None if it evicts none."""
        own = self.digests & prefix.chain
        evicted = len(self._blocks) + len(prefix.chain) - len(own) - self._most_blocks
        if evicted < 0:
            return None
        victims = (block for digest, block in self._free.items() if digest not in own)
        victim = next(islice(victims, evicted // 2, None), None)
        return now - victim.freed_at if victim else 0.0

    def hold(self, prefix: Prefix) -> list[int]:
        """Store a prompt that is being sent. Returns the blocks to release when it ends."""
        blocks, chain = self._blocks, prefix.chain[: self._most_blocks]
        fork = max(0, self._links(chain) - 1)
        for digest in chain:
            if (block := blocks.get(digest)) is None:
                block = blocks[digest] = _Block()
            elif not block.holders:
                del self._free[digest]
            block.holders += 1
        for link in range(fork, len(chain)):
            if link < fork + _MARKED_AFTER_FORK or link >= len(chain) - _MARKED_AT_END:
                self._mark(blocks[chain[link]], prefix, link * BLOCK_BYTES)
        self._evict()
        return chain

    def release(self, held: list[int], now: float) -> None:
        self._let_go(held, now)
        if held:
            self._blocks[held[-1]].ended = self._releases
        self._evict()

    def retract(self, prefix: Prefix, held: list[int], before: Match, now: float) -> None:
        """Release a prompt and take back what it added, because the worker never computed it."""
        self._let_go(held, now)
        for digest in held[before.links :]:
            if self._free.pop(digest, None):
                del self._blocks[digest]
        if before.links and (fork := self._blocks.get(prefix.chain[before.links - 1])):
            start = (before.links - 1) * BLOCK_BYTES
            for end in self._boundaries(prefix, start):
                if end > before.cached_tokens * TOKEN_BYTES:
                    fork.marks = fork.marks.replace(xxh32_digest(prefix.packed_ids[start:end]), b"")
        self._evict()

    def correct(self, expected: Match, cached_tokens: int) -> None:
        """A worker that has evicted a prompt it served has evicted everything older too."""
        if cached_tokens + max(BLOCK_TOKENS, self._block_tokens) >= expected.cached_tokens:
            return
        while self._free and next(iter(self._free.values())).freed < expected.served_at:
            self._evict_one()

    def _links(self, chain: list[int]) -> int:
        blocks = self._blocks
        return bisect_left(chain, True, key=lambda digest: digest not in blocks)

    def _let_go(self, held: list[int], now: float) -> None:
        self._releases += 1
        for digest in reversed(held):
            block = self._blocks[digest]
            block.holders -= 1
            if not block.holders:
                block.freed, block.freed_at = self._releases, now
                self._free[digest] = block

    def _boundaries(self, prefix: Prefix, start: int) -> range:
        """The worker's block boundaries inside the block that begins at byte `start`."""
        stride = self._mark_stride
        stop = min(start + BLOCK_BYTES, len(prefix.packed_ids) + 1)
        return range(start - start % stride + stride, stop, stride)

    def _mark(self, block: _Block, prefix: Prefix, start: int) -> None:
        ids, older = prefix.packed_ids, block.marks
        marks = [xxh32_digest(ids[start:end]) for end in self._boundaries(prefix, start)]
        if older:
            for mark in marks:
                older = older.replace(mark, b"")
        block.marks = (b"".join(marks) + older)[:_MARK_BYTES]

    def _evict(self) -> None:
        for _ in range(min(len(self._free), len(self._blocks) - self._most_blocks)):
            self._evict_one()

    def _evict_one(self) -> None:
        del self._blocks[self._free.popitem(last=False)[0]]
