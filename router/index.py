"""An estimate of one worker's prefix cache, kept the way vLLM keeps its block pool."""

from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from xxhash import xxh32_digest

from router.hashing import BLOCK_BYTES, BLOCK_TOKENS, TOKEN_BYTES, Prefix

_FINEST_TOKENS = 16
_MARK_BYTES = 256  # nine different continuations of a block, at the finest spacing
_MARKED_AFTER_FORK, _MARKED_AT_END = 128, 8
"""Marking holds up the caller, so a long run of new blocks is marked only near its ends."""


@dataclass(slots=True, eq=False)
class Block:
    digest: int
    parent: "Block | None"
    pins: int = 0
    """The blocks that follow it, and the open requests that end in it."""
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

    So a chain can be matched by bisection. Only the blocks in which prompts end stand in the queue,
    and an evicted one leaves its place to its parent, so a turn touches none of its history.
    """

    def __init__(self, cache_tokens: int, block_tokens: int) -> None:
        self._blocks: dict[int, Block] = {}
        self.digests = self._blocks.keys()
        self._ends: OrderedDict[Block, None] = OrderedDict()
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
        while block := self._oldest():
            self._remove(block)

    def match(self, prefix: Prefix) -> Match:
        links = self._links(prefix.block_hashes)
        if not links or not prefix.tokens:
            return Match(0, 0, 0)
        last = self._blocks[prefix.block_hashes[links - 1]]
        start = matched = (links - 1) * BLOCK_BYTES
        for end in self._boundaries(prefix, start):
            if xxh32_digest(prefix.packed_ids[start:end]) not in last.marks:
                break
            matched = end
        tokens = min(matched // TOKEN_BYTES, prefix.tokens - 1)
        return Match(links, tokens - tokens % self._block_tokens, last.ended)

    def victim_idle_seconds(self, prefix: Prefix, now: float) -> float | None:
        """The median idle time of the blocks that a prompt would evict. None if it evicts none."""
        links = self._links(prefix.block_hashes)
        evicted = len(self._blocks) + len(prefix.block_hashes) - links - self._most_blocks
        if evicted < 0:
            return None
        own = self._blocks[prefix.block_hashes[links - 1]] if links else None
        return now - next(islice(self._eviction_order(own), evicted // 2, None), now)

    def hold(self, prefix: Prefix) -> Block | None:
        """Store a prompt that is being sent. Returns the block to release when it ends."""
        blocks, chain = self._blocks, prefix.block_hashes[: self._most_blocks]
        if not chain:
            return None
        fork = max(0, self._links(chain) - 1)
        block = blocks.get(chain[fork]) or blocks.setdefault(chain[0], Block(chain[0], None))
        for link in range(fork, len(chain)):
            if link > fork:
                block = blocks[chain[link]] = Block(chain[link], block)
            block.pins += 1
            if link < fork + _MARKED_AFTER_FORK or link >= len(chain) - _MARKED_AT_END:
                self._mark(block, prefix, link * BLOCK_BYTES)
        self._evict()
        return block

    def release(self, held: Block | None, now: float) -> None:
        if held:
            held.pins -= 1
            self._enqueue(held, now)
            held.ended = self._releases
            self._evict()

    def retract(self, prefix: Prefix, held: Block | None, before: Match, now: float) -> None:
        """Release a prompt and take back what it added, because the worker never computed it."""
        if held:
            held.pins -= 1
        added = set(prefix.block_hashes[before.links :])
        while held and not held.pins and held.digest in added:
            self._remove(held)
            held = held.parent
        if held:
            self._enqueue(held, now)
        if before.links and (fork := self._blocks.get(prefix.block_hashes[before.links - 1])):
            start = (before.links - 1) * BLOCK_BYTES
            for end in self._boundaries(prefix, start):
                if end > before.cached_tokens * TOKEN_BYTES:
                    fork.marks = fork.marks.replace(xxh32_digest(prefix.packed_ids[start:end]), b"")
        self._evict()

    def correct(self, expected: Match, cached_tokens: int) -> None:
        """A worker that has evicted a prompt it served has evicted everything older too."""
        if cached_tokens + max(BLOCK_TOKENS, self._block_tokens) >= expected.cached_tokens:
            return
        while (block := self._oldest()) and block.freed < expected.served_at:
            self._remove(block)

    def _links(self, chain: list[int]) -> int:
        blocks = self._blocks
        return bisect_left(chain, True, key=lambda digest: digest not in blocks)

    def _enqueue(self, block: Block, now: float) -> None:
        self._releases += 1
        block.freed, block.freed_at = self._releases, now
        self._ends[block] = None
        self._ends.move_to_end(block)

    def _boundaries(self, prefix: Prefix, start: int) -> range:
        """The worker's block boundaries inside the block that begins at byte `start`."""
        stride = self._mark_stride
        stop = min(start + BLOCK_BYTES, len(prefix.packed_ids) + 1)
        return range(start - start % stride + stride, stop, stride)

    def _mark(self, block: Block, prefix: Prefix, start: int) -> None:
        ids, older = prefix.packed_ids, block.marks
        marks = [xxh32_digest(ids[start:end]) for end in self._boundaries(prefix, start)]
        if older:
            for mark in marks:
                older = older.replace(mark, b"")
        block.marks = (b"".join(marks) + older)[:_MARK_BYTES]

    def _evict(self) -> None:
        while len(self._blocks) > self._most_blocks and (block := self._oldest()):
            self._remove(block)

    def _oldest(self) -> Block | None:
        """A pinned block loses its place: it gets a later one from whatever pins it."""
        while (block := next(iter(self._ends), None)) and block.pins:
            del self._ends[block]
        return block

    def _remove(self, block: Block) -> None:
        del self._blocks[block.digest]
        self._ends.pop(block, None)
        if parent := block.parent:
            parent.pins -= 1
            if not parent.pins and parent not in self._ends:
                parent.freed, parent.freed_at = block.freed, block.freed_at
                self._ends[parent] = None
                self._ends.move_to_end(parent, last=False)

    def _eviction_order(self, spared: Block | None) -> Iterator[float]:
        """When each block was last in use, oldest first. Changes nothing."""
        gone: Counter[Block] = Counter()
        for end in self._ends:
            block = end
            while block is not spared and block.pins == gone[block]:
                yield end.freed_at
                if not (parent := block.parent):
                    break
                gone[block := parent] += 1
                if block in self._ends and block.freed > end.freed:
                    break
