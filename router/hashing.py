"""A prompt is hashed into chained block hashes and a conversation key."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO
from itertools import repeat
from typing import Self

from xxhash import xxh3_64_intdigest

BLOCK_TOKENS = 128
"""The router's blocks are coarser than vLLM's, which keeps hashing quick and the index small."""

TOKEN_BYTES = array("I").itemsize
BLOCK_BYTES = BLOCK_TOKENS * TOKEN_BYTES


def cache_scope(adapter: str = "", salt: str = "") -> str:
    """Return the scope of a LoRA adapter and a cache salt. No two scopes share a block."""
    return repr((adapter, salt))


def hash_scope(scope: str) -> int:
    return xxh3_64_intdigest(scope.encode(errors="surrogatepass"))


def hash_blocks(parent_hash: int, packed_ids: bytes, block_tokens: int) -> list[int]:
    """Return `parent_hash`, then a hash of each whole block that is seeded with the one before."""
    size, hashes = block_tokens * TOKEN_BYTES, [parent_hash]
    blocks = map(BytesIO(packed_ids).read, repeat(size, len(packed_ids) // size))
    # The seeds are read from the list as it grows, so the whole loop runs in C.
    hashes += map(xxh3_64_intdigest, blocks, hashes)
    return hashes


def count_common(one: Sequence[int], other: Sequence[int]) -> int:
    """Count the leading block hashes that two prompts share."""
    indexes = range(min(len(one), len(other)))
    return bisect_left(indexes, True, key=lambda index: one[index] != other[index])


@dataclass(frozen=True, slots=True)
class Prefix:
    """A prefix is the hashed form of the prompt that is forwarded to a worker."""

    tokens: int
    conversation_key: int
    """The key is the same on every turn of a conversation, even when a cut changes its tokens."""
    block_hashes: list[int] = field(repr=False)
    """Entry `n` covers the scope and the first `n` whole blocks, so entry 0 covers no tokens."""
    packed_ids: bytes = field(repr=False)
    _by_size: dict[int, list[int]] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(
        cls, ids: "array[int]", *, scope: str, session_id: bytes | None = None, opening: bytes = b""
    ) -> Self:
        """Hash a prompt's token ids.

        The conversation key comes from the client's `session_id`, or else from `opening`, which
        identifies the conversation's first messages, or else from the whole prompt.
        """
        packed = ids.tobytes()
        hashes = hash_blocks(hash_scope(scope), packed, BLOCK_TOKENS)
        key = xxh3_64_intdigest(session_id or opening or packed, hashes[0])
        return cls(len(ids), key, hashes, packed)

    @property
    def scope_hash(self) -> int:
        return self.block_hashes[0]

    def block_hashes_at(self, block_tokens: int) -> list[int]:
        """Return the block hashes at an engine's own block size."""
        if block_tokens not in self._by_size:
            hashes = hash_blocks(self.scope_hash, self.packed_ids, block_tokens)
            self._by_size[block_tokens] = hashes
        return self._by_size[block_tokens]

    def hash_first(self, tokens: int) -> int:
        """Return a hash of the scope and of exactly the first `tokens` tokens."""
        blocks = tokens // BLOCK_TOKENS
        tail = self.packed_ids[blocks * BLOCK_BYTES : tokens * TOKEN_BYTES]
        return xxh3_64_intdigest(tail, self.block_hashes[blocks])


@dataclass(frozen=True, slots=True)
class HashedPrefix(Prefix):
    """A hashed prefix is another replica's prompt. It has no ids, and only the hashes given."""

    prompt_hashes: dict[int, int] = field(default_factory=dict)

    def hash_first(self, tokens: int) -> int:
        return self.prompt_hashes.get(tokens, 0)
