"""Reservations count the KV cache room that one engine's live conversations need."""

from bisect import bisect_left

from router.hashing import BLOCK_TOKENS, Prefix, count_common


class Reservations:
    """A reservation covers a conversation's latest prompt and output. Shared blocks count once.

    It is only the router's bookkeeping: vLLM pins nothing. Metrics call a reservation a "seat".
    """

    def __init__(self) -> None:
        self.tokens = 0
        self._by_owner: dict[object, tuple[list[int], int]] = {}
        """Each owner has its prompt's block hashes, and the number of tokens that follow them."""
        self.owners = self._by_owner.keys()
        self._ref_counts: dict[int, int] = {}
        self._tail_tokens = 0

    def reserve(self, owner: object, prefix: Prefix, output_tokens: int = 0) -> None:
        """Make a reservation, or replace the one that `owner` has."""
        self._set(owner, prefix.block_hashes, prefix.tokens % BLOCK_TOKENS + output_tokens)

    def free(self, owner: object) -> None:
        self._set(owner, [], 0)
        del self._by_owner[owner]

    def tokens_with(self, prefix: Prefix) -> int:
        """Return how many tokens would be reserved if this prompt were reserved too."""
        counts = self._ref_counts
        shared_blocks = bisect_left(prefix.block_hashes, True, 1, key=lambda h: h not in counts) - 1
        return self.tokens + prefix.tokens - shared_blocks * BLOCK_TOKENS

    def shared_tokens(self, owner: object, prefix: Prefix) -> int:
        """Return how much of this prompt other owners have reserved too."""
        counts, own = self._ref_counts, owner in self._by_owner
        blocks = bisect_left(prefix.block_hashes, True, 1, key=lambda h: counts.get(h, 0) <= own)
        return (blocks - 1) * BLOCK_TOKENS

    def common_tokens(self, owner: object, prefix: Prefix) -> int:
        """Return how much of this prompt repeats the prompt that `owner` has reserved."""
        hashes, _ = self._by_owner.get(owner, ([], 0))
        return max(0, count_common(hashes, prefix.block_hashes) - 1) * BLOCK_TOKENS

    def _set(self, owner: object, hashes: list[int], tail_tokens: int) -> None:
        old_hashes, old_tail_tokens = self._by_owner.get(owner, ([], 0))
        counts, kept = self._ref_counts, max(1, count_common(old_hashes, hashes))
        for block_hash in old_hashes[kept:]:
            if (others := counts.pop(block_hash) - 1) > 0:
                counts[block_hash] = others
        for block_hash in hashes[kept:]:
            counts[block_hash] = counts.get(block_hash, 0) + 1
        self._by_owner[owner] = hashes, tail_tokens
        self._tail_tokens += tail_tokens - old_tail_tokens
        self.tokens = len(counts) * BLOCK_TOKENS + self._tail_tokens
