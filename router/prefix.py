"""A prompt as routing sees it: a chain of block hashes, and the name of its conversation."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from xxhash import xxh3_64_intdigest

BLOCK_TOKENS = 128
"""Coarser than a worker's blocks, which keeps hashing quick and the index small."""

TOKEN_BYTES = array("I").itemsize
BLOCK_BYTES = BLOCK_TOKENS * TOKEN_BYTES


def cache_scope(adapter: str = "", salt: str = "") -> str:
    """What separates the caches of one model. Requests and KV events must spell it alike."""
    return repr((adapter, salt))


def root_of(scope: str) -> int:
    return xxh3_64_intdigest(scope.encode(errors="surrogatepass"))


def chained(digest: int, packed_ids: bytes, block_tokens: int) -> list[int]:
    """`digest`, and then one that covers each further whole block."""
    size, chain = block_tokens * TOKEN_BYTES, [digest]
    for end in range(size, len(packed_ids) + 1, size):
        digest = xxh3_64_intdigest(packed_ids[end - size : end], digest)
        chain.append(digest)
    return chain


def common_links(one: Sequence[int], other: Sequence[int]) -> int:
    links = range(min(len(one), len(other)))
    return bisect_left(links, True, key=lambda link: one[link] != other[link])


@dataclass(frozen=True, slots=True)
class Prefix:
    tokens: int
    head: int
    """Names the conversation, and stays the same when a cut changes its tokens."""
    chain: list[int] = field(repr=False)
    """`chain[n]` covers the scope and the first `n` whole blocks."""
    packed_ids: bytes = field(repr=False)
    _chains: dict[int, list[int]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, ids: "array[int]", *, scope: str, head: bytes) -> Self:
        """Hash the ids that are forwarded. Without a `head`, the prompt is its own name."""
        packed = ids.tobytes()
        chain = chained(root_of(scope), packed, BLOCK_TOKENS)
        return cls(len(ids), xxh3_64_intdigest(head or packed, chain[0]), chain, packed)

    def chain_by(self, block_tokens: int) -> list[int]:
        """The chain at a worker's own block size."""
        if block_tokens not in self._chains:
            self._chains[block_tokens] = chained(self.chain[0], self.packed_ids, block_tokens)
        return self._chains[block_tokens]

    def digest(self, tokens: int) -> int:
        """Covers the scope and exactly the first `tokens`."""
        link = tokens // BLOCK_TOKENS
        tail = self.packed_ids[link * BLOCK_BYTES : tokens * TOKEN_BYTES]
        return xxh3_64_intdigest(tail, self.chain[link])
