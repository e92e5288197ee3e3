"""An engine's cache hits are predicted from its KV events, or else from our requests."""

from dataclasses import replace
from typing import NamedTuple

from router.hashing import BLOCK_TOKENS, Prefix, count_common
from router.kv import events
from router.kv.approximate import ApproximateIndex, Block, Eviction, Match
from router.kv.capacity import CapacityEstimate
from router.kv.precise import PreciseIndex

_STALE_SECONDS = 60
_ACCURACY_DECAY = 0.98
_FORK_DECAY = 0.75
_OFFLOAD_FACTOR = 1.25
"""A cache that holds over this multiple of its GPU's size has a CPU tier."""


class Expectation(NamedTuple):
    """An expectation is what the router believed about a prompt when it sent it."""

    cached_tokens: int
    repeated_tokens: int
    """The engine computed this much of the prompt for the conversation's previous turn."""
    sees_all_traffic: bool
    """Unknown prompts cause hits and misses that say nothing about the cache's size."""
    match: Match
    """The approximate index matched this much."""


class _Pin(NamedTuple):
    expectation: Expectation
    match: Match
    block: Block | None


class CacheState:
    """A cache state joins an engine's indexes. The approximate one is always kept up."""

    def __init__(self, capacity: CapacityEstimate) -> None:
        self._capacity = capacity
        self._in_flight: dict[object, Prefix] = {}
        self._in_prefill: dict[object, Prefix] = {}
        self._pins: dict[object, _Pin] = {}
        self.approximate = ApproximateIndex(capacity.tokens, capacity.block_tokens)
        self._on_gpu: ApproximateIndex | None = None
        """An engine that offloads has a second index, of what is still on its GPU."""
        self._precise = PreciseIndex(self._in_flight.values())
        self._stale_until: float | None = None
        """While this is set, the precise index may lack blocks, so both indexes are asked."""
        self._predicted_tokens = self._confirmed_tokens = 0.0
        self._fork_hit_rate = 1.0
        """A hybrid model hits only at its checkpoints, so seldom where a prompt leaves another."""
        self.resize()

    @property
    def is_precise(self) -> bool:
        """Tell whether KV events alone say what is cached."""
        return self._precise.block_tokens > 0 and self._stale_until is None

    @property
    def prediction_accuracy(self) -> float:
        """Return the share of recently predicted cached tokens that the engine confirmed."""
        return self._confirmed_tokens / self._predicted_tokens if self._predicted_tokens else 1.0

    @property
    def survival_rate(self) -> float:
        """Return the chance that a token which is predicted to be evicted is cached after all."""
        return 0.0 if self.is_precise else self._capacity.survival_rate

    def tick(self, now: float) -> None:
        self._precise.now = now

    def resize(self) -> None:
        """Follow a change in the capacity estimate."""
        capacity, limits = self._capacity, self._precise.max_tokens
        self._slack_tokens = max(BLOCK_TOKENS, capacity.block_tokens)
        self.approximate.resize(capacity.tokens, capacity.block_tokens)
        limits[events.Tier.GPU] = 2 * max(capacity.tokens, capacity.gpu_tokens)
        limits[events.Tier.CPU] = 2 * capacity.max_tokens
        if capacity.tokens <= _OFFLOAD_FACTOR * capacity.gpu_tokens:
            self._on_gpu = None
        else:
            self._on_gpu = self._on_gpu or ApproximateIndex(0, capacity.block_tokens)
            self._on_gpu.resize(capacity.gpu_tokens, capacity.block_tokens)

    def cached_tokens(self, prefix: Prefix) -> int:
        """Predict the `cached_tokens` that the engine would report for a prompt."""
        held = self._held_tokens(prefix)
        if self._fork_hit_rate < 0.5:
            match = self.approximate.match(prefix)
            if match.is_fork and held <= match.cached_tokens + self._slack_tokens:
                return min(held, self.approximate.checkpoint_tokens(prefix))
        return held

    def eviction(self, prefix: Prefix, now: float, *, sees_all_traffic: bool) -> Eviction | None:
        """Predict what a prompt would evict. Only events show how other gateways age the cache."""
        if sees_all_traffic or not self.is_precise:
            return self.approximate.eviction(prefix, now)
        if (until := self._precise.evicted_until) is None:
            return None
        return Eviction(prefix.tokens - self._precise.cached_tokens(prefix), now - until)

    def offloaded_tokens(self, prefix: Prefix, cached_tokens: int) -> int:
        """Predict how much of a hit must be loaded from the CPU tier."""
        if self._on_gpu is None:
            return 0
        return max(0, cached_tokens - self._on_gpu.match(prefix).cached_tokens)

    def may_hold(self, prefix: Prefix, block: int) -> bool:
        """Look up a single block, which rules out most engines faster than `cached_tokens`."""
        if prefix.block_hashes[block] in self.approximate.block_hashes:
            return True
        return self._precise.block_tokens > 0 and self._precise.holds(prefix, block * BLOCK_TOKENS)

    def apply(self, event: events.KvEvent) -> None:
        match event:
            case events.BlockStored():
                self._precise.store(event)
            case events.BlockRemoved():
                self._precise.remove(event)
            case events.AllBlocksCleared():
                self._precise.clear()
                self.approximate.clear()
            case events.SubscriptionReset():
                self._precise.clear()
            case events.EventsLost():
                self._precise.clear()
                self._stale_until = event.noticed_at + _STALE_SECONDS

    def start(self, request: object, prefix: Prefix, expectation: Expectation) -> None:
        """Index a prompt that is being sent. Either `finish` or `retract` must follow."""
        match = expectation.match
        if not prefix.packed_ids:
            # A replica's prompt is indexed late. What was indexed meanwhile promised it no hit.
            own = self.approximate.match(prefix)
            match = replace(own, cached_tokens=min(own.cached_tokens, match.cached_tokens))
        self._pins[request] = _Pin(expectation, match, self.approximate.pin(prefix))
        self._in_flight[request] = self._in_prefill[request] = prefix

    def end_prefill(self, request: object) -> None:
        self._in_prefill.pop(request, None)

    def retract(self, request: object, now: float) -> None:
        """Take back a prompt that the engine never ran."""
        pin = self._pins.pop(request)
        self.approximate.retract(self._in_flight.pop(request), pin.block, pin.match, now)

    def finish(self, request: object, confirmed: int | None, now: float) -> None:
        """Release a prompt, and correct the indexes by the cached tokens that were `confirmed`."""
        prefix, pin = self._in_flight.pop(request), self._pins.pop(request)
        if confirmed is not None:
            self._check_prediction(pin, confirmed, now)
            self._correct_index(prefix, pin, confirmed)
        self._check_eviction(pin, confirmed or 0)
        self.approximate.release(pin.block, now)
        if self._on_gpu:
            self._on_gpu.release(self._on_gpu.pin(prefix), now)

    def _held_tokens(self, prefix: Prefix) -> int:
        reported = self._precise.cached_tokens(prefix) if self._precise.block_tokens else 0
        if not self.is_precise:
            return max(reported, self.approximate.match(prefix).cached_tokens)
        # Prompts that are queued ahead of this one will be cached before it starts.
        ahead = self._in_prefill.values()
        common = max((count_common(prefix.block_hashes, p.block_hashes) for p in ahead), default=0)
        coming = min((common - 1) * BLOCK_TOKENS, prefix.tokens - 1)
        return max(reported, coming - coming % self._capacity.block_tokens)

    def _check_prediction(self, pin: _Pin, confirmed: int, now: float) -> None:
        predicted = pin.expectation.cached_tokens
        right = min(predicted, confirmed)
        self._predicted_tokens = self._predicted_tokens * _ACCURACY_DECAY + predicted
        self._confirmed_tokens = self._confirmed_tokens * _ACCURACY_DECAY + right
        if min(confirmed, pin.match.cached_tokens) > predicted + self._slack_tokens:
            # Events missed a real hit: some were lost, or the prompt holds media.
            self._stale_until = now + _STALE_SECONDS
        elif self._stale_until is not None and now > self._stale_until:
            self._stale_until = None

    def _correct_index(self, prefix: Prefix, pin: _Pin, confirmed: int) -> None:
        """Put a miss down to a missing checkpoint at a fork, and elsewhere to a smaller cache."""
        match = pin.match
        missed = match.cached_tokens - confirmed
        is_hit = missed <= self._slack_tokens
        if match.is_fork:
            self._fork_hit_rate += (1 - _FORK_DECAY) * (is_hit - self._fork_hit_rate)
            if is_hit:
                self.approximate.mark_checkpoint(prefix, match)
        elif not is_hit:
            self.approximate.evict_older_than(match)
            if pin.expectation.sees_all_traffic:
                self._capacity.shrink(self.approximate.tokens - missed)
                self.resize()

    def _check_eviction(self, pin: _Pin, confirmed: int) -> None:
        """Enlarge the estimate by what the index had evicted and the engine had not."""
        indexed, repeated = pin.match.cached_tokens, pin.expectation.repeated_tokens
        if repeated - indexed <= self._slack_tokens or not pin.expectation.sees_all_traffic:
            return
        survived = max(0, min(confirmed, repeated) - indexed)
        self._capacity.record_eviction(repeated - indexed, survived)
        if survived > self._slack_tokens:
            self._capacity.grow(survived)
            self.resize()
