"""The simulated prefix cache shares no code with the router's index, so it can check it."""

from array import array
from collections import OrderedDict
from itertools import count, islice, takewhile

from xxhash import xxh3_64_intdigest


class BlockCache:
    """The cache evicts as vLLM does: free blocks in order of release, a prompt's last first."""

    def __init__(self, cache_tokens: int, block_tokens: int) -> None:
        self._block_tokens = block_tokens
        self._max_blocks = cache_tokens // block_tokens
        self._ref_counts: dict[int, int] = {}
        self._free: OrderedDict[int, None] = OrderedDict()
        self._output_hashes = count(-1, -1)

    @property
    def usage(self) -> float:
        return len(self._ref_counts) / (self._max_blocks or 1)

    def hashes(self, ids: "array[int] | memoryview", salt: str) -> list[int]:
        """Return the block hashes of a prompt, for as many whole blocks as the cache holds."""
        packed, size = ids.tobytes(), self._block_tokens * ids.itemsize
        block_hash, hashes = xxh3_64_intdigest(salt.encode()), []
        for end in range(size, min(len(packed), size * self._max_blocks) + 1, size):
            block_hash = xxh3_64_intdigest(packed[end - size : end], block_hash)
            hashes.append(block_hash)
        return hashes

    def with_output(self, hashes: list[int], total_tokens: int) -> list[int]:
        """Add the blocks that a prompt's output completes. They take room, and never hit."""
        blocks = min(self._max_blocks, total_tokens // self._block_tokens)
        return [*hashes, *islice(self._output_hashes, blocks - len(hashes))]

    def cached_tokens(self, hashes: list[int]) -> int:
        shared = len(list(takewhile(self._ref_counts.__contains__, hashes)))
        idle = len(list(takewhile(self._free.__contains__, hashes[shared:])))
        return (shared + idle) * self._block_tokens

    def can_allocate(self, hashes: list[int]) -> bool:
        shared = len(list(takewhile(self._ref_counts.__contains__, hashes)))
        return len(self._ref_counts) + len(hashes) - shared <= self._max_blocks

    def allocate(self, hashes: list[int]) -> list[int]:
        """Return the blocks that were evicted to make room."""
        ref_counts, free = self._ref_counts, self._free
        for block_hash in hashes:
            ref_counts[block_hash] = ref_counts.get(block_hash, 0) + 1
            free.pop(block_hash, None)
        evicted = len(ref_counts) + len(free) - self._max_blocks
        return [free.popitem(last=False)[0] for _ in range(evicted)]

    def release(self, hashes: list[int]) -> None:
        ref_counts, free = self._ref_counts, self._free
        for block_hash in reversed(hashes):
            if others := ref_counts.pop(block_hash) - 1:
                ref_counts[block_hash] = others
            else:
                free[block_hash] = None
