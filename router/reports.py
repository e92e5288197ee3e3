"""These values pass between the router and its caller to describe workers and requests."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Capacity:
    """A capacity describes the size of a worker's KV caches."""

    block_tokens: int = 16
    cache_tokens: int | None = None
    """This is one rank's size. It is None if unknown, and 0 if prefix caching is off."""
    ranks: int = 1
    """The worker has this many data-parallel engines, each with a cache of its own."""

    def __post_init__(self) -> None:
        if self.block_tokens < 1 or (self.cache_tokens or 0) < 0 or self.ranks < 1:
            raise ValueError(f"not a possible cache: {self}")


@dataclass(frozen=True, slots=True)
class WorkerLoad:
    """A worker's load is what its metrics report, including other gateways' requests."""

    running: int
    waiting: int
    kv_usage: float | None = None
    ranks: tuple["WorkerLoad", ...] = ()
    """These are the loads of the data-parallel ranks, if there are several."""
    queried_tokens: int | None = None
    """This counter of prefix cache lookups falls only when the engine restarts."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Usage is the worker's own token count for one request. It may leave out what was cached."""

    prompt_tokens: int
    cached_tokens: int | None
    output_tokens: int


@dataclass(frozen=True, slots=True)
class WorkerStats:
    """These figures are summed over a worker's ranks. The field names are keys of `/status`."""

    available: bool
    in_flight: int
    prefill_tokens: int
    """These are the predicted uncached tokens of the requests whose reply has not begun."""
    indexed_tokens: int
    cache_tokens: int
    """This is the worker's cache size, or the size assumed for it. It bounds the index."""
    seats: int
    seated_tokens: int
    """A seat is a KV reservation. Past `cache_tokens`, live conversations evict each other."""
    kv_events: bool
    """This is true when KV events alone say what the worker has cached."""
    load_age_seconds: float | None
    """This is the time since the worker's metrics were last read."""
    moves: int
    """This many conversations migrated here. It and the two fields below only count up."""
    waits: int
    wait_seconds: float
