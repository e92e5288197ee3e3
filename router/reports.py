"""Reports pass between the router and its caller, and describe workers and requests."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Capacity:
    block_tokens: int = 16
    cache_tokens: int | None = None
    """The size is one rank's. It is None if unknown, and 0 if prefix caching is off."""
    ranks: int = 1
    """The worker has this many data-parallel engines, each with a cache of its own."""
    offload_tokens: int = 0
    """Each rank's CPU tier holds this many tokens, if the worker says so."""

    def __post_init__(self) -> None:
        if (
            self.block_tokens < 1
            or (self.cache_tokens or 0) < 0
            or self.ranks < 1
            or self.offload_tokens < 0
        ):
            raise ValueError(f"not a possible cache: {self}")


@dataclass(frozen=True, slots=True)
class WorkerLoad:
    """A worker's load is what its metrics report, including other gateways' requests."""

    running: int
    waiting: int
    kv_usage: float | None = None
    ranks: tuple["WorkerLoad", ...] = ()
    """Each data-parallel rank has its own load, if there are several."""
    queried_tokens: int | None = None
    """The counter of prefix cache lookups falls only when the engine restarts."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Usage is the worker's own token count for one request. It may leave out what was cached."""

    prompt_tokens: int
    cached_tokens: int | None
    output_tokens: int


@dataclass(frozen=True, slots=True)
class Forecast:
    """A forecast says what a prompt would meet in the pool, without booking anything."""

    cached_tokens: int
    """The longest hit that is expected on any engine."""
    eviction_risk: float
    """The blocks that it would evict have this chance to be wanted again, on the engine where
    that is least likely. It is 0 while any cache has room, or holds only finished conversations."""


@dataclass(frozen=True, slots=True)
class WorkerStats:
    """A worker's figures are summed over its ranks. The field names are keys of `/status`."""

    available: bool
    in_flight: int
    """This field, the next and the last three leave out other replicas' requests."""
    prefill_tokens: int
    """Prefill is the predicted uncached tokens of the requests whose reply has not begun."""
    indexed_tokens: int
    cache_tokens: int
    """The worker's cache size, as stated or as learned since, bounds the index."""
    seats: int
    seated_tokens: int
    """A seat is a KV reservation. Past `cache_tokens`, live conversations evict each other."""
    kv_events: bool
    """The flag is set when KV events alone say what the worker has cached."""
    load_age_seconds: float | None
    """The age is the time since the worker's metrics were last read."""
    moves: int
    """This many conversations migrated here. It and the two fields below only count up."""
    waits: int
    wait_seconds: float
