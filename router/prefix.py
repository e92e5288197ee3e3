"""A prompt as routing sees it: a chain of block hashes, and the name of its conversation."""

from array import array
from dataclasses import dataclass, field
from typing import Self

from xxhash import xxh3_64_intdigest

BLOCK_TOKENS = 128
"""Coarser than a worker's blocks, which keeps hashing quick and the index small."""

TOKEN_BYTES = array("I").itemsize
BLOCK_BYTES = BLOCK_TOKENS * TOKEN_BYTES


@dataclass(frozen=True, slots=True)
class Prefix:
    tokens: int
    head: int
    """Names the conversation, and stays the same when a cut changes its tokens."""
    chain: list[int] = field(repr=False)
    """`chain[n]` covers the scope and the first `n` whole blocks."""
    packed_ids: bytes = field(repr=False)

    @classmethod
    def of(cls, ids: "array[int]", *, scope: str, head: bytes) -> Self:
        """Hash the ids that are forwarded.

        `scope` holds whatever separates caches: model, adapter and cache salt. Without a `head`,
        the prompt is its own name.
        """
        packed = ids.tobytes()
        digest = xxh3_64_intdigest(scope.encode(errors="surrogatepass"))
        chain = [digest]
        for end in range(BLOCK_BYTES, len(packed) + 1, BLOCK_BYTES):
            digest = xxh3_64_intdigest(packed[end - BLOCK_BYTES : end], digest)
            chain.append(digest)
        return cls(len(ids), xxh3_64_intdigest(head or packed, chain[0]), chain, packed)
