"""The room that live conversations need in one cache. Blocks that they share count once."""

from bisect import bisect_left

from router.hashing import BLOCK_TOKENS, Prefix, count_common


class Seats:
    def __init__(self) -> None:
        self.tokens = 0
        self._seats: dict[object, tuple[list[int], int]] = {}
        self.owners = self._seats.keys()
        self._sitters: dict[int, int] = {}
        self._loose_tokens = 0

    def __len__(self) -> int:
        return len(self._seats)

    def book(self, owner: object, prefix: Prefix, output_tokens: int = 0) -> None:
        """Take a seat, or resize the one that `owner` has."""
        self._set(owner, prefix.block_hashes, prefix.tokens % BLOCK_TOKENS + output_tokens)

    def free(self, owner: object) -> None:
        self._set(owner, [], 0)
        del self._seats[owner]

    def needed_tokens(self, prefix: Prefix) -> int:
        """What a prompt would add to the seats."""
        sitters = self._sitters
        links = bisect_left(prefix.block_hashes, True, 1, key=lambda digest: digest not in sitters)
        return prefix.tokens - (links - 1) * BLOCK_TOKENS

    def kept_tokens(self, owner: object, prefix: Prefix) -> int:
        """How much of the prompt repeats the one that the seat was booked for."""
        chain, _ = self._seats.get(owner, ([], 0))
        return max(0, count_common(chain, prefix.block_hashes) - 1) * BLOCK_TOKENS

    def _set(self, owner: object, chain: list[int], loose: int) -> None:
        before, loose_before = self._seats.get(owner, ([], 0))
        sitters, kept = self._sitters, max(1, count_common(before, chain))
        for digest in before[kept:]:
            if (others := sitters.pop(digest) - 1) > 0:
                sitters[digest] = others
        for digest in chain[kept:]:
            sitters[digest] = sitters.get(digest, 0) + 1
        self._seats[owner] = chain, loose
        self._loose_tokens += loose - loose_before
        self.tokens = len(sitters) * BLOCK_TOKENS + self._loose_tokens
