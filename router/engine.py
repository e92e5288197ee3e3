"""The router's view of a vLLM engine is its cache, its reservations and its load."""

from xxhash import xxh3_64_intdigest

from router.kv.cache import CacheState
from router.kv.capacity import CapacityEstimate
from router.reports import Capacity, WorkerLoad
from router.reservations import Reservations

_STALE_SECONDS = 10.0
_RAMP_SECONDS = 30.0
_SPEED_DECAY = 0.9


class Engine:
    """An engine is one data-parallel rank of a worker, or the whole worker if it has only one."""

    def __init__(self, worker: str, data_parallel_rank: int | None) -> None:
        self.worker, self.data_parallel_rank = worker, data_parallel_rank
        self.seed = xxh3_64_intdigest(worker.encode(), data_parallel_rank or 0)
        self.available = True
        self.ramp = 1.0
        """A new engine should have only this share of a full load, which rises to 1."""
        self._joined_at = float("-inf")
        self.in_flight = self.prefill_tokens = 0
        self.moves, self.waits, self.wait_seconds = 0, 0, 0.0
        self._capacity = CapacityEstimate()
        self._prefill_ends_at = float("-inf")
        self._timed_tokens, self._timed_seconds = 1000.0, 0.1  # a guess, soon outweighed
        self.cache_resets = 0
        self.reset_cache()

    @property
    def cache_tokens(self) -> int:
        return self._capacity.tokens

    @property
    def utilization(self) -> float:
        """Return the reserved share of the cache, or the reported KV usage if that is higher."""
        if not self.cache_tokens:
            return 0.0
        return max(self.reservations.tokens, self.running_tokens) / self.cache_tokens

    @property
    def prefill_tokens_per_second(self) -> float:
        return self._timed_tokens / self._timed_seconds

    def resize(self, capacity: Capacity, offload_tokens: int) -> None:
        self._capacity.state(capacity, offload_tokens)
        self.cache.resize()

    def reset_cache(self) -> None:
        self.cache_resets += 1
        # New objects, so that a lease from before the restart writes to the old ones.
        self.cache = CacheState(self._capacity)
        self.reservations = Reservations()
        self.requests = self.in_flight
        """The count is the requests that are booked, plus any others in a recent load report."""
        self.observed_at: float | None = None
        self.running_tokens = 0.0
        """By a recent load report, running requests hold this much of the cache."""

    def observe(self, load: WorkerLoad, now: float) -> None:
        self.requests = max(self.in_flight, load.running + load.waiting)
        gpu_tokens = min(self._capacity.gpu_tokens, self.cache_tokens)
        self.running_tokens = (load.kv_usage or 0.0) * gpu_tokens
        self.observed_at = now

    def tick(self, now: float) -> None:
        """Discard a load report that is too old to act on, and advance the ramp."""
        if self.observed_at is not None and now - self.observed_at > _STALE_SECONDS:
            self.requests, self.running_tokens = self.in_flight, 0.0
        self.ramp = min(1.0, (now - self._joined_at) / _RAMP_SECONDS)
        self.cache.tick(now)

    def start_ramp(self, now: float) -> None:
        """Start the ramp of an engine that comes, empty, into a pool that is already serving."""
        self._joined_at, self.ramp = now, 0.0

    def queue_seconds(self, now: float) -> float:
        """Estimate the queued prefill. It also runs down by the clock, for unstreamed replies."""
        if not self.prefill_tokens or now >= self._prefill_ends_at:
            return 0.0
        left = self.prefill_tokens / self.prefill_tokens_per_second
        return min(left, self._prefill_ends_at - now)

    def start_request(self, prefill_tokens: int, now: float) -> None:
        seconds = self.queue_seconds(now) + prefill_tokens / self.prefill_tokens_per_second
        self._prefill_ends_at = now + seconds
        self.prefill_tokens += prefill_tokens
        self.in_flight += 1
        self.requests += 1

    def finish_request(self) -> None:
        self.in_flight -= 1
        self.requests -= 1
        if not self.requests:  # the last report counted requests that have ended since
            self.running_tokens = 0.0

    def record_prefill(self, tokens: int, seconds: float) -> None:
        self._timed_tokens = self._timed_tokens * _SPEED_DECAY + tokens
        self._timed_seconds = self._timed_seconds * _SPEED_DECAY + seconds
