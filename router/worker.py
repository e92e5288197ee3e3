"""What the router knows of one engine: its cache, its seats and its load."""

from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

from router.cache import Cache
from router.reports import Capacity, WorkerLoad
from router.seats import Seats

_ASSUMED_CACHE_TOKENS = 1 << 19
_STALE_SECONDS = 10.0
_RAMP_SECONDS = 30.0
_DECAY = 0.9


@dataclass(slots=True)
class Totals:
    moves: int = 0
    waits: int = 0
    wait_seconds: float = 0.0


class Worker:
    """A server, or one data-parallel rank of it."""

    def __init__(self, name: str, rank: int | None) -> None:
        self.name, self.rank = name, rank
        self.seed = xxh3_64_intdigest(name.encode(), rank or 0)
        self.available = True
        self.ramp = 1.0
        """The share of a full load that it should have by now."""
        self._joined_at = float("-inf")
        self.in_flight = self.prefill_tokens = self.cache_tokens = 0
        self.totals = Totals()
        self._block_tokens = Capacity().block_tokens
        self._prefill_ends_at = float("-inf")
        self._timed_tokens, self._timed_seconds = 1000.0, 0.1  # a guess, soon outweighed
        self.forget()

    @property
    def fill(self) -> float:
        """Seats over cache size. The engine's own figure also covers requests that we never saw."""
        if not self.cache_tokens:
            return 0.0
        return max(self.seats.tokens / self.cache_tokens, self._kv_usage)

    @property
    def prefill_tokens_per_second(self) -> float:
        return self._timed_tokens / self._timed_seconds

    def resize(self, capacity: Capacity, offload_tokens: int) -> None:
        tokens = _ASSUMED_CACHE_TOKENS if capacity.cache_tokens is None else capacity.cache_tokens
        # vLLM offloads every block as it is computed, so the larger tier contains the smaller.
        self.cache_tokens = tokens and max(tokens, offload_tokens)
        self._gpu_share = tokens / (self.cache_tokens or 1)
        self._block_tokens = capacity.block_tokens
        self.cache.resize(self.cache_tokens, capacity.block_tokens)

    def forget(self) -> None:
        # New objects, so that a lease from before the restart writes to the old ones.
        self.cache = Cache(self.cache_tokens, self._block_tokens)
        self.seats = Seats()
        self.requests = self.in_flight
        """Our own leases, plus what a recent report showed beyond them."""
        self.observed_at: float | None = None
        self._kv_usage = 0.0

    def observe(self, load: WorkerLoad, now: float) -> None:
        self.requests = max(self.in_flight, load.running + load.waiting)
        self._kv_usage = (load.kv_usage or 0.0) * self._gpu_share
        self.observed_at = now

    def age(self, now: float) -> None:
        """Let go of a report that is too old to act on, and advance the ramp."""
        if self.observed_at is not None and now - self.observed_at > _STALE_SECONDS:
            self.requests, self._kv_usage = self.in_flight, 0.0
        self.ramp = min(1.0, (now - self._joined_at) / _RAMP_SECONDS)

    def join(self, now: float) -> None:
        """It comes, empty, into a pool that is already serving."""
        self._joined_at, self.ramp = now, 0.0

    def queue_seconds(self, now: float) -> float:
        """Prefill that is still to be done. An unstreamed reply never says when its own ended."""
        if not self.prefill_tokens or now >= self._prefill_ends_at:
            return 0.0
        left = self.prefill_tokens / self.prefill_tokens_per_second
        return min(left, self._prefill_ends_at - now)

    def enqueue(self, tokens: int, now: float) -> None:
        seconds = self.queue_seconds(now) + tokens / self.prefill_tokens_per_second
        self._prefill_ends_at = now + seconds
        self.prefill_tokens += tokens

    def note_prefill(self, tokens: int, seconds: float) -> None:
        self._timed_tokens = self._timed_tokens * _DECAY + tokens
        self._timed_seconds = self._timed_seconds * _DECAY + seconds
