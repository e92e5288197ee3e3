"""A worker's prefix cache. It shares no code with the router's estimate, which it checks."""

from array import array
from collections import OrderedDict
from itertools import takewhile

from xxhash import xxh3_64_intdigest


class BlockCache:
    """Whole blocks, evicted least recently used first and a prompt's tail before its head."""

    def __init__(self, cache_tokens: int, block_tokens: int) -> None:
        self._block_tokens = block_tokens
        self._most_blocks = cache_tokens // block_tokens
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def hashes(self, ids: "array[int]", salt: str) -> list[int]:
        packed, size = ids.tobytes(), self._block_tokens * ids.itemsize
        digest, hashes = xxh3_64_intdigest(salt.encode()), []
        for end in range(size, len(packed) + 1, size):
            digest = xxh3_64_intdigest(packed[end - size : end], digest)
            hashes.append(digest)
        return hashes

    def held_tokens(self, hashes: list[int]) -> int:
        return len(list(takewhile(self._blocks.__contains__, hashes))) * self._block_tokens

    def store(self, hashes: list[int]) -> None:
        for digest in reversed(hashes):
            self._blocks[digest] = None
            self._blocks.move_to_end(digest)
        for _ in range(len(self._blocks) - self._most_blocks):
            self._blocks.popitem(last=False)

    def clear(self) -> None:
        self._blocks.clear()
