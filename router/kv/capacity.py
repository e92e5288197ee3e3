"""What a cache really holds is learned from the hits and misses that its engine confirms."""

from router.reports import Capacity

_MAX_GROWTH = 16
"""The estimate stays within this factor of the GPU's size, which bounds the index's memory."""
_ASSUMED_TOKENS = 1 << 19
_MAX_SHRINK = 0.25
"""One miss takes off at most this share, since it may have another cause, such as a restart."""
_SURVIVAL_DECAY = 0.5
_WHOLE_SHARE = 0.9
_MAX_GAIN = 64


class CapacityEstimate:
    """The estimate starts at the stated size, and moves whenever it predicts a wrong eviction.

    Hybrid models hold less than they state, and engines that offload to the CPU hold more.
    """

    def __init__(self) -> None:
        self.gpu_tokens = self.tokens = self._stated_tokens = 0
        self._gain = 1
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
        return max(_MAX_GROWTH * self.gpu_tokens, self._stated_tokens)

    def record_eviction(self, evicted_tokens: int, survived_tokens: int) -> None:
        """Record how many of a prompt's tokens were taken for evicted, and how many still hit."""
        share = survived_tokens / evicted_tokens
        self.survival_rate += (1 - _SURVIVAL_DECAY) * (share - self.survival_rate)
        if share < _WHOLE_SHARE:
            self._gain = 1

    def grow(self, survived_tokens: int) -> None:
        """Add what survived. The steps double for as long as the engine shows no eviction."""
        step = max(survived_tokens, min(self.tokens, self._gain * survived_tokens))
        self.tokens = min(self.max_tokens, self.tokens + step)
        self._gain = min(2 * self._gain, _MAX_GAIN)

    def shrink(self, held_tokens: int) -> None:
        """Record that the engine evicted a prompt while it held only `held_tokens`."""
        self._gain = 1
        if held_tokens >= self.tokens:
            return
        # Most small errors are in the order of eviction. Believing them would ratchet the size
        # down, since a conversation that is taken for evicted leaves and proves nothing.
        share = 2 * (1 - held_tokens / self.tokens) ** 2
        if share > _MAX_SHRINK:
            self.survival_rate = 1.0  # so that conversations stay, and can prove this wrong
        tokens = int(self.tokens * (1 - min(share, _MAX_SHRINK)))
        self.tokens = max(tokens, self.gpu_tokens // _MAX_GROWTH)
