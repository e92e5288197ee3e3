"""An estimate of one worker's prefix cache: block hashes, least recently used first."""

from bisect import bisect_left
from collections import OrderedDict
from dataclasses import dataclass

from xxhash import xxh32_digest

from router.prefix import BLOCK_BYTES, BLOCK_TOKENS, TOKEN_BYTES, Prefix

_FINEST_TOKENS = 16
_MARK_BYTES = 256  # nine different continuations of a block, at the finest spacing


@dataclass(slots=True)
class _Block:
    used: int = 0
    ended: int = 0
    """When a prompt that ends here was last served. Both times count the index's writes."""
    ending: tuple[int, bytes] | None = None
    """The size and the digest of what followed this block in the last prompt that ended here."""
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
    """Tails are evicted before heads, as in vLLM, so a chain can be matched by bisection."""

    def __init__(self, cache_tokens: int, block_tokens: int) -> None:
        self._blocks: OrderedDict[int, _Block] = OrderedDict()
        self._writes = 0
        self.resize(cache_tokens, block_tokens)

    @property
    def tokens(self) -> int:
        return max(0, len(self._blocks) - 1) * BLOCK_TOKENS

    def resize(self, cache_tokens: int, block_tokens: int) -> None:
        # The first link of a chain stands for the scope and holds no tokens.
        self._most_blocks = cache_tokens // BLOCK_TOKENS + 1 if cache_tokens else 0
        self._block_tokens = block_tokens
        self._mark_stride = -(-_FINEST_TOKENS // block_tokens) * block_tokens * TOKEN_BYTES
        self._evict()

    def links(self, prefix: Prefix) -> int:
        blocks = self._blocks
        return bisect_left(prefix.chain, True, key=lambda digest: digest not in blocks)

    def match(self, prefix: Prefix) -> Match:
        links = self.links(prefix)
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

    def continues(self, prefix: Prefix) -> bool:
        """Whether the prompt begins with the whole of an earlier one."""
        links = self.links(prefix)
        if not links or not (ending := self._blocks[prefix.chain[links - 1]].ending):
            return False
        start = (links - 1) * BLOCK_BYTES
        return xxh32_digest(prefix.packed_ids[start : start + ending[0]]) == ending[1]

    def store(self, prefix: Prefix, *, served: bool = False) -> None:
        self._writes += 1
        blocks, chain = self._blocks, prefix.chain[: self._most_blocks]
        follower_is_new = True
        for link in reversed(range(len(chain))):
            digest = chain[link]
            block = blocks.get(digest)
            is_new = block is None
            if block is None:
                block = blocks[digest] = _Block()
            else:
                blocks.move_to_end(digest)
            block.used = self._writes
            if follower_is_new:
                self._mark(block, prefix, link * BLOCK_BYTES)
            follower_is_new = is_new
        if len(chain) == len(prefix.chain):
            tail = prefix.packed_ids[(len(chain) - 1) * BLOCK_BYTES :]
            blocks[chain[-1]].ending = len(tail), xxh32_digest(tail)
            if served:
                blocks[chain[-1]].ended = self._writes
        self._evict()

    def retract(self, prefix: Prefix, before: Match) -> None:
        """Take back what storing a prompt added, because the worker never computed it."""
        for digest in prefix.chain[before.links :]:
            self._blocks.pop(digest, None)
        if before.links and (fork := self._blocks.get(prefix.chain[before.links - 1])):
            start = (before.links - 1) * BLOCK_BYTES
            for end in self._boundaries(prefix, start):
                if end > before.cached_tokens * TOKEN_BYTES:
                    fork.marks = fork.marks.replace(xxh32_digest(prefix.packed_ids[start:end]), b"")

    def correct(self, expected: Match, cached_tokens: int) -> None:
        """A worker that has evicted a prompt it served has evicted everything older too."""
        if cached_tokens + max(BLOCK_TOKENS, self._block_tokens) >= expected.cached_tokens:
            return
        blocks = self._blocks
        while blocks and next(iter(blocks.values())).used < expected.served_at:
            blocks.popitem(last=False)

    def _boundaries(self, prefix: Prefix, start: int) -> range:
        """The worker's block boundaries inside the block that begins at byte `start`."""
        stride = self._mark_stride
        stop = min(start + BLOCK_BYTES, len(prefix.packed_ids) + 1)
        return range(start - start % stride + stride, stop, stride)

    def _mark(self, block: _Block, prefix: Prefix, start: int) -> None:
        marks = block.marks
        for end in self._boundaries(prefix, start):
            mark = xxh32_digest(prefix.packed_ids[start:end])
            marks = mark + marks.replace(mark, b"")
        block.marks = marks[:_MARK_BYTES]

    def _evict(self) -> None:
        for _ in range(len(self._blocks) - self._most_blocks):
            self._blocks.popitem(last=False)
