"""What a cache really holds is learned from the hits and misses that its engine confirms."""

from router.reports import Capacity

MAX_GROWTH = 16
"""The estimate stays within this factor of the GPU's size, which bounds the index's memory."""
_ASSUMED_TOKENS = 1 << 19
_MAX_SHRINK = 0.25
"""One miss takes off at most this share, since it may have another cause, such as a restart."""
_SURVIVAL_DECAY = 0.5


class CapacityEstimate:
    """The estimate starts at the stated size, and moves whenever it predicts a wrong eviction.

    Hybrid models hold less than they state, and engines that offload to the CPU hold more.
    """

    def __init__(self) -> None:
        self.gpu_tokens = self.tokens = self._stated_tokens = 0
        self.block_tokens = Capacity().block_tokens
        self.survival_rate = 1.0
        """Of what the estimate lately took for evicted, the engine still held this share."""

    def state(self, capacity: Capacity, offload_tokens: int) -> None:
        """Take a worker's own figures. What was learned stands unless they have changed."""
        gpu_tokens = _ASSUMED_TOKENS if capacity.cache_tokens is None else capacity.cache_tokens
        # vLLM offloads every block as it is computed, so the larger tier contains the smaller.
        stated = gpu_tokens and max(gpu_tokens, offload_tokens or capacity.offload_tokens)
        self.gpu_tokens, self.block_tokens = gpu_tokens, capacity.block_tokens
        if stated != self._stated_tokens:
            self.tokens = self._stated_tokens = stated
            self.survival_rate = 1.0

    @property
    def max_tokens(self) -> int:
        return max(MAX_GROWTH * self.gpu_tokens, self._stated_tokens)

    def record_eviction(self, evicted_tokens: int, survived_tokens: int) -> None:
        """Record how many of a prompt's tokens were taken for evicted, and how many still hit."""
        error = survived_tokens / evicted_tokens - self.survival_rate
        self.survival_rate += (1 - _SURVIVAL_DECAY) * error

    def grow(self, tokens: int) -> None:
        self.tokens = min(self.max_tokens, self.tokens + tokens)

    def shrink(self, held_tokens: int) -> None:
        """Record that the engine evicted a prompt while it held only `held_tokens`."""
        least = max(int(self.tokens * (1 - _MAX_SHRINK)), self.gpu_tokens // MAX_GROWTH)
        if held_tokens < least:
            self.survival_rate = 1.0  # so that conversations stay, and can prove this wrong
        self.tokens = min(self.tokens, max(least, held_tokens))
