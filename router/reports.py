"""What workers report to the router, and what it reports of them."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Capacity:
    block_tokens: int = 16
    cache_tokens: int | None = None
    """Of each rank. None when the worker does not say; 0 when its prefix caching is off."""
    ranks: int = 1
    """Data-parallel engines behind the one address, each with a cache of its own."""

    def __post_init__(self) -> None:
        if self.block_tokens < 1 or (self.cache_tokens or 0) < 0 or self.ranks < 1:
            raise ValueError(f"not a possible cache: {self}")


@dataclass(frozen=True, slots=True)
class WorkerLoad:
    """What a worker reports of itself, other gateways' requests included."""

    running: int
    waiting: int
    kv_usage: float | None = None
    ranks: tuple["WorkerLoad", ...] = ()
    """The same for each rank, if there are several."""
    queried_tokens: int | None = None
    """A counter of prefix cache lookups. It falls only when the engine restarts."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Usage is the worker's own token count for one request. It may leave out what was cached."""

    prompt_tokens: int
    cached_tokens: int | None
    output_tokens: int


@dataclass(frozen=True, slots=True)
class WorkerStats:
    """Summed over a worker's ranks."""

    available: bool
    in_flight: int
    prefill_tokens: int
    """Predicted uncached tokens of the requests whose reply has not begun."""
    indexed_tokens: int
    cache_tokens: int
    """The bound on the index: the worker's cache size, or the size assumed for it."""
    seats: int
    seated_tokens: int
    """What the live conversations need. Past `cache_tokens`, they evict each other."""
    kv_events: bool
    """Whether its KV events, and not the estimate, say what it has cached."""
    load_age_seconds: float | None
    """Since its metrics were last read."""
    moves: int
    """Conversations that came here from another worker. This and the rest only count up."""
    waits: int
    wait_seconds: float
