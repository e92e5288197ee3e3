"""An engine's prefix cache can be estimated from the prompts that were sent to it."""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from xxhash import xxh32_digest

from router.hashing import BLOCK_BYTES, BLOCK_TOKENS, TOKEN_BYTES, Prefix

_MIN_MARK_TOKENS = 16
_MARK_BYTES = 256  # nine different continuations of a block, at the finest spacing
_MARKED_AFTER_FORK, _MARKED_AT_END = 128, 8
"""Marking holds up the caller, so a long run of new blocks is marked only near its ends."""


@dataclass(slots=True, eq=False)
class Block:
    block_hash: int
    parent: "Block | None"
    ref_count: int = 0
    """References are the block's children, and the requests in flight whose prompts end in it."""
    freed_at: float = 0
    freed_release: int = 0
    pinned_release: int = 0
    """Releases are numbered: one last freed the block, and one came last before it was pinned."""
    is_checkpoint: bool = False
    """A prompt has ended in the block, or the engine has confirmed a hit that did."""
    marks: bytes = b""
    """A mark is a short hash of the tokens after this block, up to an engine block boundary."""


@dataclass(frozen=True, slots=True)
class Match:
    depth: int
    """The index holds this many of the prompt's block hashes, counting the scope's."""
    cached_tokens: int
    """The hit is counted as vLLM counts it: in its own whole blocks, without the last token."""
    pinned_release: int
    """The last prompt that ended where this match does was sent after this release, or 0."""
    is_fork: bool = False
    """The match ends partway through a longer prompt, where no checkpoint is known."""


@dataclass(frozen=True, slots=True)
class Eviction:
    tokens: int
    age_seconds: float
    """The age is the median time for which the evicted blocks have been idle."""


class ApproximateIndex:
    """The approximate index is an LRU of blocks that evicts in the order of vLLM's block pool.

    Blocks go in the order in which their last request ended, children before parents, so a prompt
    can be matched by bisection. The free queue holds only the blocks in which prompts end, and an
    evicted block leaves its place to its parent, so a turn touches none of its history.
    """

    def __init__(self, cache_tokens: int, block_tokens: int) -> None:
        self._blocks: dict[int, Block] = {}
        self.block_hashes = self._blocks.keys()
        self._free_queue: OrderedDict[Block, None] = OrderedDict()
        self._releases = 0
        self.resize(cache_tokens, block_tokens)

    @property
    def tokens(self) -> int:
        return max(0, min(len(self._blocks), self._max_blocks) - 1) * BLOCK_TOKENS

    def resize(self, cache_tokens: int, block_tokens: int) -> None:
        # The first block hash stands for the scope and holds no tokens.
        self._max_blocks = cache_tokens // BLOCK_TOKENS + 1 if cache_tokens else 0
        self._block_tokens = block_tokens
        self._mark_stride = -(-_MIN_MARK_TOKENS // block_tokens) * block_tokens * TOKEN_BYTES
        self._evict()

    def clear(self) -> None:
        while block := self._oldest():
            self._remove(block)

    def match(self, prefix: Prefix) -> Match:
        depth = self._depth(prefix.block_hashes)
        if not depth or not prefix.tokens:
            return Match(0, 0, 0)
        last = self._blocks[prefix.block_hashes[depth - 1]]
        start = matched = (depth - 1) * BLOCK_BYTES
        for end in self._boundaries(prefix, start):
            if xxh32_digest(prefix.packed_ids[start:end]) not in last.marks:
                break
            matched = end
        tokens = min(matched // TOKEN_BYTES, prefix.tokens - 1)
        cached_tokens = tokens - tokens % self._block_tokens
        is_fork = cached_tokens >= BLOCK_TOKENS and last.ref_count > 0 and not last.is_checkpoint
        return Match(depth, cached_tokens, last.pinned_release, is_fork)

    def checkpoint_tokens(self, prefix: Prefix) -> int:
        """Return the hit on an engine that can resume only from a checkpoint."""
        depth = self._depth(prefix.block_hashes)
        while depth > 1 and not self._blocks[prefix.block_hashes[depth - 1]].is_checkpoint:
            depth -= 1
        tokens = max(0, depth - 1) * BLOCK_TOKENS
        return tokens - tokens % self._block_tokens

    def mark_checkpoint(self, prefix: Prefix, match: Match) -> None:
        if block := self._blocks.get(prefix.block_hashes[match.depth - 1]):
            block.is_checkpoint = True

    def eviction(self, prefix: Prefix, now: float) -> Eviction | None:
        """Return what storing a prompt would evict, or None if there is room to spare."""
        depth = self._depth(prefix.block_hashes)
        evicted = len(self._blocks) + len(prefix.block_hashes) - depth - self._max_blocks
        if evicted < 0 or not self._max_blocks:
            return None
        own = self._blocks[prefix.block_hashes[depth - 1]] if depth else None
        freed_at = next(islice(self._eviction_order(own), evicted // 2, None), now)
        return Eviction(evicted * BLOCK_TOKENS, now - freed_at)

    def pin(self, prefix: Prefix) -> Block | None:
        """Store a prompt that is being sent, and return the block to release when it ends."""
        blocks, hashes = self._blocks, prefix.block_hashes[: self._max_blocks]
        if not hashes:
            return None
        fork = max(0, self._depth(hashes) - 1)
        block = blocks.get(hashes[fork]) or blocks.setdefault(hashes[0], Block(hashes[0], None))
        for index in range(fork, len(hashes)):
            if index > fork:
                block = blocks[hashes[index]] = Block(hashes[index], block)
            block.ref_count += 1
            is_near_end = index < fork + _MARKED_AFTER_FORK or index >= len(hashes) - _MARKED_AT_END
            if is_near_end and prefix.packed_ids:
                self._mark(block, prefix, index * BLOCK_BYTES)
        block.is_checkpoint, block.pinned_release = True, self._releases
        self._evict()
        return block

    def release(self, pinned: Block | None, now: float) -> None:
        if pinned:
            pinned.ref_count -= 1
            self._enqueue(pinned, now)
            self._evict()

    def retract(self, prefix: Prefix, pinned: Block | None, before: Match, now: float) -> None:
        """Release a prompt and take back what it added, because the engine never computed it."""
        if pinned:
            pinned.ref_count -= 1
        added = set(prefix.block_hashes[before.depth :])
        while pinned and not pinned.ref_count and pinned.block_hash in added:
            self._remove(pinned)
            pinned = pinned.parent
        if pinned:
            self._enqueue(pinned, now)
        if before.depth and (fork := self._blocks.get(prefix.block_hashes[before.depth - 1])):
            start = (before.depth - 1) * BLOCK_BYTES
            for end in self._boundaries(prefix, start):
                if end > before.cached_tokens * TOKEN_BYTES:
                    fork.marks = fork.marks.replace(xxh32_digest(prefix.packed_ids[start:end]), b"")
        self._evict()

    def evict_older_than(self, expected: Match) -> None:
        """Evict all that was idle before a prompt was sent, which the engine has since evicted."""
        while (block := self._oldest()) and block.freed_release <= expected.pinned_release:
            self._remove(block)

    def _depth(self, hashes: list[int]) -> int:
        blocks = self._blocks
        return bisect_left(hashes, True, key=lambda block_hash: block_hash not in blocks)

    def _enqueue(self, block: Block, now: float) -> None:
        self._releases += 1
        block.freed_release, block.freed_at = self._releases, now
        self._free_queue[block] = None
        self._free_queue.move_to_end(block)

    def _boundaries(self, prefix: Prefix, start: int) -> range:
        """Return the engine's block boundaries inside the block that begins at byte `start`."""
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
        while len(self._blocks) > self._max_blocks and (block := self._oldest()):
            self._remove(block)

    def _oldest(self) -> Block | None:
        """Return the next block to evict. A block in use leaves the queue until it is freed."""
        while (block := next(iter(self._free_queue), None)) and block.ref_count:
            del self._free_queue[block]
        return block

    def _remove(self, block: Block) -> None:
        del self._blocks[block.block_hash]
        self._free_queue.pop(block, None)
        if parent := block.parent:
            parent.ref_count -= 1
            if not parent.ref_count and parent not in self._free_queue:
                parent.freed_release, parent.freed_at = block.freed_release, block.freed_at
                self._free_queue[parent] = None
                self._free_queue.move_to_end(parent, last=False)

    def _eviction_order(self, spared: Block | None) -> Iterator[float]:
        """Yield when each block was freed, in the order of eviction, without evicting any."""
        gone: dict[Block, int] = {}
        for end in self._free_queue:
            block = end
            while block is not spared and block.ref_count == gone.get(block, 0):
                yield end.freed_at
                if not (parent := block.parent):
                    break
                block = parent
                gone[block] = gone.get(block, 0) + 1
                if block in self._free_queue and block.freed_release > end.freed_release:
                    break
