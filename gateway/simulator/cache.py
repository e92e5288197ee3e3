"""A worker's prefix cache. It shares no code with the router's estimate, which it checks."""

from array import array
from collections import OrderedDict
from itertools import takewhile

from xxhash import xxh3_64_intdigest


class BlockCache:
    """As in vLLM: blocks in use stay, and the rest go in the order of release, tails first."""

    def __init__(self, cache_tokens: int, block_tokens: int) -> None:
        self._block_tokens = block_tokens
        self._most_blocks = cache_tokens // block_tokens
        self._users: dict[int, int] = {}
        self._free: OrderedDict[int, None] = OrderedDict()

    @property
    def usage(self) -> float:
        return len(self._users) / (self._most_blocks or 1)

    def hashes(self, ids: "array[int] | memoryview", salt: str) -> list[int]:
        """Of as many whole blocks as the cache can hold."""
        packed, size = ids.tobytes(), self._block_tokens * ids.itemsize
        digest, hashes = xxh3_64_intdigest(salt.encode()), []
        for end in range(size, min(len(packed), size * self._most_blocks) + 1, size):
            digest = xxh3_64_intdigest(packed[end - size : end], digest)
            hashes.append(digest)
        return hashes

    def held_tokens(self, hashes: list[int]) -> int:
        shared = len(list(takewhile(self._users.__contains__, hashes)))
        idle = len(list(takewhile(self._free.__contains__, hashes[shared:])))
        return (shared + idle) * self._block_tokens

    def has_room(self, hashes: list[int]) -> bool:
        shared = len(list(takewhile(self._users.__contains__, hashes)))
        return len(self._users) + len(hashes) - shared <= self._most_blocks

    def acquire(self, hashes: list[int]) -> None:
        users, free = self._users, self._free
        for digest in hashes:
            users[digest] = users.get(digest, 0) + 1
            free.pop(digest, None)
        for _ in range(len(users) + len(free) - self._most_blocks):
            free.popitem(last=False)

    def release(self, hashes: list[int]) -> None:
        users, free = self._users, self._free
        for digest in reversed(hashes):
            if others := users.pop(digest) - 1:
                users[digest] = others
            else:
                free[digest] = None
