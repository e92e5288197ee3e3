"""One model's pool of workers."""

from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from dataclasses import dataclass

from router.config import RoutingConfig
from router.hashing import Prefix
from router.kv.events import KvEventHandler
from router.lease import Lease
from router.lines import Lines
from router.policy import LeastLoaded, Policy, PrefixHash, Request, RoundRobin
from router.reports import Capacity, WorkerLoad, WorkerStats
from router.warm import Warm
from router.worker import Worker

RETRY_SECONDS = 0.05
"""How soon a request that was told to wait should ask again."""

_POLICIES: Mapping[str, Callable[[], Policy]] = {
    "warm": Warm,
    "round_robin": RoundRobin,
    "least_loaded": LeastLoaded,
    "prefix_hash": PrefixHash,
}
_LINES_PER_WORKER, _MOST_LINES = 2048, 65_536
_SETTLING_SECONDS = 5.0
"""Workers that are found this soon after the first belong to the pool as it was at start-up."""
_TICK_SECONDS = 0.25
_SHARE_DECAY = 0.95


class NoWorkerError(Exception):
    """Every worker is unavailable or excluded, or there are none."""


@dataclass(slots=True)
class _Server:
    capacity: Capacity
    ranks: list[Worker]
    queried_tokens: int = 0


class Router:
    """For one thread. `now` is in seconds, on any clock that never goes back.

    News of a worker that is not in the pool is ignored, since a probe can outlast a removal.
    """

    def __init__(self, config: RoutingConfig) -> None:
        self._servers: dict[str, _Server] = {}
        self._workers: list[Worker] = []
        self._lines = Lines()
        self._started_at: float | None = None
        self._now, self._ticked_at = 0.0, float("-inf")
        self._own_requests = self._all_requests = 0.0
        self.configure(config)

    def configure(self, config: RoutingConfig) -> None:
        """Apply new settings, and keep all that is known about the workers."""
        self._config = config
        self._policy = _POLICIES[config.policy]()
        self._without_ids = self._policy if config.policy == "round_robin" else LeastLoaded()
        for server in self._servers.values():
            self._resize(server)

    def add(self, name: str, capacity: Capacity, now: float) -> None:
        """Add an available worker, or update the capacity of a known one."""
        server = self._servers.get(name)
        if server is None or server.capacity.ranks != capacity.ranks:
            numbers = range(capacity.ranks) if capacity.ranks > 1 else [None]
            server = self._servers[name] = _Server(capacity, [Worker(name, n) for n in numbers])
            self._started_at = now if self._started_at is None else self._started_at
            if now - self._started_at > _SETTLING_SECONDS:
                for worker in server.ranks:
                    worker.join(now)
            self._list_workers()
        server.capacity = capacity
        self._resize(server)

    def remove(self, name: str) -> None:
        self._servers.pop(name, None)
        self._list_workers()

    def set_available(self, name: str, available: bool) -> None:
        """An unavailable worker gets no requests, but keeps its index and its leases."""
        for worker in self._ranks(name):
            worker.available = available

    def reset_cache(self, name: str) -> None:
        """The worker restarted or cleared its cache."""
        for worker in self._ranks(name):
            worker.forget()
            worker.join(self._now)

    def observe(self, name: str, load: WorkerLoad, now: float) -> None:
        if not (server := self._servers.get(name)):
            return
        self._tick(now)
        if load.queried_tokens is not None:
            if load.queried_tokens < server.queried_tokens:
                self.reset_cache(name)
            server.queried_tokens = load.queried_tokens
        for worker, own in zip(server.ranks, load.ranks or [load], strict=False):
            worker.observe(own, now)

    def kv_event_handlers(self, name: str) -> list[KvEventHandler]:
        """Return the function that takes KV events for each of a worker's data-parallel ranks.

        After `reset_cache` the old functions have no effect, and the new list compares unequal.
        """
        return [worker.cache.apply for worker in self._ranks(name)]

    async def acquire(
        self,
        prefix: Prefix,
        clock: Callable[[], float],
        sleep: Callable[[float], Awaitable[None]],
        exclude: Callable[[], Container[str]] = frozenset,
    ) -> Lease:
        """Route a request, first waiting for room in a cache if the policy says so.

        The gateway passes the real `clock` and `sleep`, and the simulator passes its own.
        `exclude` is asked again after each sleep. A waiting request is safe to cancel.
        """
        now = arrived_at = clock()
        while not (lease := self.admit(prefix, now, exclude(), waited_seconds=now - arrived_at)):
            await sleep(RETRY_SECONDS)
            now = clock()
        return lease

    def route(self, prefix: Prefix, now: float, exclude: Container[str] = ()) -> Lease:
        """Choose a worker, index the prompt there and reserve its load, all in one step."""
        lease = self._lease(prefix, now, exclude, 0.0, 0.0)
        assert lease is not None
        return lease

    def admit(
        self, prefix: Prefix, now: float, exclude: Container[str] = (), *, waited_seconds: float = 0
    ) -> Lease | None:
        """As `route`, but None says to wait for room, and to ask again after `RETRY_SECONDS`.

        A waiting request holds nothing, so it can be dropped at any time.
        """
        last_ask_seconds = self._config.max_wait_seconds - RETRY_SECONDS
        return self._lease(prefix, now, exclude, waited_seconds, last_ask_seconds)

    def stats(self, now: float | None = None) -> Mapping[str, WorkerStats]:
        if now is not None:
            self._tick(now)
        return {name: _stats(server.ranks, self._now) for name, server in self._servers.items()}

    def _lease(
        self, prefix: Prefix, now: float, exclude: Container[str], waited: float, max_wait: float
    ) -> Lease | None:
        workers = [w for w in self._workers if w.available and w.name not in exclude]
        if not workers:
            raise NoWorkerError(f"none of {len(self._servers)} workers can take the request")
        self._tick(now)
        lines = self._lines
        line = lines.find(prefix) if prefix.tokens else None
        share = (self._own_requests + 1) / (self._all_requests + 1)
        request = Request(prefix, line, workers, lines.habits, share, now, waited, max_wait)
        worker = (self._policy if prefix.tokens else self._without_ids).choose(request)
        return Lease(worker, request, lines) if worker else None

    def _tick(self, now: float) -> None:
        self._now = now
        self._lines.expire(now)
        if now - self._ticked_at < _TICK_SECONDS:
            return
        self._ticked_at = now
        self._own_requests *= _SHARE_DECAY
        self._all_requests *= _SHARE_DECAY
        for worker in self._workers:
            worker.age(now)
            self._own_requests += worker.in_flight
            self._all_requests += worker.requests

    def _ranks(self, name: str) -> Sequence[Worker]:
        return self._servers[name].ranks if name in self._servers else ()

    def _resize(self, server: _Server) -> None:
        for worker in server.ranks:
            worker.resize(server.capacity, self._config.offload_tokens)

    def _list_workers(self) -> None:
        self._workers = [worker for server in self._servers.values() for worker in server.ranks]
        self._lines.max_lines = min(_MOST_LINES, _LINES_PER_WORKER * len(self._workers))


def _stats(ranks: Sequence[Worker], now: float) -> WorkerStats:
    observed_at = ranks[0].observed_at
    return WorkerStats(
        available=ranks[0].available,
        in_flight=sum(worker.in_flight for worker in ranks),
        prefill_tokens=sum(worker.prefill_tokens for worker in ranks),
        indexed_tokens=sum(worker.cache.index.tokens for worker in ranks),
        cache_tokens=sum(worker.cache_tokens for worker in ranks),
        seats=sum(len(worker.seats) for worker in ranks),
        seated_tokens=sum(worker.seats.tokens for worker in ranks),
        kv_events=all(worker.cache.exact for worker in ranks),
        load_age_seconds=None if observed_at is None else now - observed_at,
        moves=sum(worker.totals.moves for worker in ranks),
        waits=sum(worker.totals.waits for worker in ranks),
        wait_seconds=sum(worker.totals.wait_seconds for worker in ranks),
    )
