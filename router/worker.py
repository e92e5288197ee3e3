"""What the router knows of one worker: its cache, its conversations and its load."""

from collections import OrderedDict
from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

from router.index import PrefixIndex

_ASSUMED_CACHE_TOKENS = 1 << 19
_MOST_HEADS = 2048
_STALE_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Capacity:
    block_tokens: int = 16
    cache_tokens: int | None = None
    """None when the worker does not say; 0 when its prefix caching is off."""

    def __post_init__(self) -> None:
        if self.block_tokens < 1 or (self.cache_tokens or 0) < 0:
            raise ValueError(f"not a possible cache: {self}")


@dataclass(frozen=True, slots=True)
class Load:
    """What a worker reports of itself, other gateways' requests included."""

    running: int
    waiting: int
    kv_usage: float | None = None


@dataclass(frozen=True, slots=True)
class WorkerStats:
    available: bool
    in_flight: int
    prefill_tokens: int
    """Predicted uncached tokens of the requests whose reply has not begun."""
    indexed_tokens: int
    cache_tokens: int
    """The bound on the index: the worker's cache size, or the size assumed for it."""
    output_tokens: int
    """Generated so far, for the leases that have ended."""


class Worker:
    def __init__(self, name: str, capacity: Capacity) -> None:
        self.name = name
        self.seed = xxh3_64_intdigest(name.encode())
        self.capacity = capacity
        self.available = True
        self.in_flight = self.held_tokens = self.prefill_tokens = self.output_tokens = 0
        self.forget()

    @property
    def cache_tokens(self) -> int:
        known = self.capacity.cache_tokens
        return _ASSUMED_CACHE_TOKENS if known is None else known

    @property
    def fill(self) -> float:
        """The prompts in flight, as a share of the cache."""
        return self.held_tokens / self.cache_tokens if self.cache_tokens else 0.0

    def resize(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self.index.resize(self.cache_tokens, capacity.block_tokens)

    def forget(self) -> None:
        # New objects, so that a lease from before the restart writes to the old ones.
        self.index = PrefixIndex(self.cache_tokens, self.capacity.block_tokens)
        self.heads: OrderedDict[int, float] = OrderedDict()
        self._foreign_requests = 0
        self._observed_at = 0.0

    def host(self, head: int, now: float) -> None:
        """Note when a conversation was last sent here."""
        if not self.cache_tokens:
            return
        self.heads[head] = now
        self.heads.move_to_end(head)
        if len(self.heads) > _MOST_HEADS:
            self.heads.popitem(last=False)

    def observe(self, load: Load, now: float) -> None:
        self._foreign_requests = max(0, load.running + load.waiting - self.in_flight)
        self._observed_at = now

    def requests(self, now: float) -> int:
        """Our leases, plus what a recent report showed beyond them."""
        if now - self._observed_at > _STALE_SECONDS:
            return self.in_flight
        return self.in_flight + self._foreign_requests

    def stats(self) -> WorkerStats:
        return WorkerStats(
            available=self.available,
            in_flight=self.in_flight,
            prefill_tokens=self.prefill_tokens,
            indexed_tokens=self.index.tokens,
            cache_tokens=self.cache_tokens,
            output_tokens=self.output_tokens,
        )
