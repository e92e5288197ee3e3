"""The router is the package's entry point: it keeps one model's workers and routes requests."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import inf

from router import changes
from router.booking import Booking
from router.config import RoutingConfig
from router.conversations.tracker import ConversationTracker
from router.engine import Engine
from router.hashing import HashedPrefix, Prefix
from router.kv.events import KvEventHandler
from router.lease import Lease, Publish
from router.policies import POLICIES
from router.policies.base import Policy, RoutingContext
from router.policies.baselines import LeastLoaded
from router.policies.prefill import SoonestPrefill, SplitMode
from router.reports import Capacity, Forecast, WorkerLoad, WorkerStats

RETRY_SECONDS = 0.05
"""A request that waits for room is routed again after this long."""

_CONVERSATIONS_PER_ENGINE, _MAX_CONVERSATIONS = 2048, 65_536
_SETTLING_SECONDS = 5.0
"""Workers that are found this soon after the first belong to the pool as it was at start-up."""
_TICK_SECONDS = 0.25
_SHARE_DECAY = 0.95


class NoWorkerError(Exception):
    """Every worker is unavailable or excluded, or there are none."""


@dataclass(slots=True)
class _Worker:
    capacity: Capacity
    engines: list[Engine]
    queried_tokens: int = 0


class Router:
    """A router chooses among one model's workers, each of which has one or more engines.

    Use it from one thread. `now` is in seconds, on any clock that never goes back. A call about
    an unknown worker is ignored, since a health check can outlast a removal.
    """

    def __init__(self, config: RoutingConfig) -> None:
        self.publish: Publish | None = None
        """This gets each change to a lease, for the replicas to `apply` in the same order."""
        self._lease_numbers = count()
        self._replicas: dict[str, dict[int, Booking]] = defaultdict(dict)
        self._workers: dict[str, _Worker] = {}
        self._engines: list[Engine] = []
        self._tracker = ConversationTracker()
        self._started_at: float | None = None
        self._now, self._ticked_at = 0.0, -inf
        self._booked_requests = self._all_requests = 0.0
        self.configure(config)

    def configure(self, config: RoutingConfig) -> None:
        """Apply new settings, and keep all that is known about the workers."""
        self._config = config
        self._policy = POLICIES[config.policy]()
        is_round_robin = config.policy == "round_robin"
        self._policy_without_ids = self._policy if is_round_robin else LeastLoaded()
        for engine in self._engines:
            engine.resize(self._workers[engine.worker].capacity, config.offload_tokens)

    def add(self, name: str, capacity: Capacity, now: float) -> None:
        """Add an available worker, or update the capacity of a known one."""
        worker = self._workers.get(name)
        if worker is None or worker.capacity.ranks != capacity.ranks:
            numbers = range(capacity.ranks) if capacity.ranks > 1 else [None]
            worker = self._workers[name] = _Worker(capacity, [Engine(name, n) for n in numbers])
            self._started_at = now if self._started_at is None else self._started_at
            if now - self._started_at > _SETTLING_SECONDS:
                for engine in worker.engines:
                    engine.start_ramp(now)
            self._list_engines()
        worker.capacity = capacity
        for engine in worker.engines:
            engine.resize(capacity, self._config.offload_tokens)

    def remove(self, name: str) -> None:
        self._workers.pop(name, None)
        self._list_engines()

    def set_available(self, name: str, available: bool) -> None:
        """Start or stop routing to a worker. It keeps its index and its leases meanwhile."""
        for engine in self._engines_of(name):
            engine.available = available

    def reset_cache(self, name: str) -> None:
        """Forget what a worker had cached, because it has restarted or cleared its cache."""
        for engine in self._engines_of(name):
            engine.reset_cache()
            engine.start_ramp(self._now)

    def observe(self, name: str, load: WorkerLoad, now: float) -> None:
        if not (worker := self._workers.get(name)):
            return
        self._tick(now)
        if load.queried_tokens is not None:
            if load.queried_tokens < worker.queried_tokens:
                self.reset_cache(name)
            worker.queried_tokens = load.queried_tokens
        for engine, own in zip(worker.engines, load.ranks or [load], strict=False):
            engine.observe(own, now)

    def kv_event_handlers(self, name: str) -> list[KvEventHandler]:
        """Return the function that takes KV events for each of a worker's data-parallel ranks.

        After `reset_cache` the old functions have no effect, and the new list compares unequal.
        """
        return [engine.cache.apply for engine in self._engines_of(name)]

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
        """Choose an engine without waiting, and book the request on it. Raises NoWorkerError."""
        lease = self._lease(prefix, now, exclude, 0.0, 0.0)
        assert lease is not None
        return lease

    def admit(
        self, prefix: Prefix, now: float, exclude: Container[str] = (), *, waited_seconds: float = 0
    ) -> Lease | None:
        """Make one try of `acquire`. Return None, booking nothing, if the request should wait."""
        last_ask_seconds = self._config.max_wait_seconds - RETRY_SECONDS
        return self._lease(prefix, now, exclude, waited_seconds, last_ask_seconds)

    def route_prefill(
        self,
        prefix: Prefix,
        decode: Lease,
        mode: SplitMode,
        now: float,
        exclude: Container[str] = (),
    ) -> Lease | None:
        """Take a prompt's prefill over from `decode`, another router's lease, if that pays."""
        if not (limit_tokens := decode.prefill_limit(mode)):
            return None
        try:
            lease = self._lease(prefix, now, exclude, 0.0, 0.0, SoonestPrefill(limit_tokens))
        except NoWorkerError:
            return None
        if lease:
            decode.split()
        return lease

    def forecast(self, prefix: Prefix, now: float, exclude: Container[str] = ()) -> Forecast:
        """Say what a prompt would meet, and book nothing. Raises NoWorkerError."""
        context = self._context(prefix, now, exclude)
        cached = context.best_cached_tokens
        if previous := context.previous:
            doubted = context.repeated_tokens(previous) - cached
            cached += int(max(0, doubted) * previous.cache.survival_rate)
        risk = 1.0
        for engine in context.engines:
            if not (eviction := context.eviction(engine)):
                return Forecast(cached, 0.0)
            risk = min(risk, context.return_model.return_probability(eviction.age_seconds, inf))
        return Forecast(cached, risk)

    def apply(self, replica: str, change: changes.Change, now: float) -> None:
        """Book another replica's request like one's own, or follow what became of it."""
        bookings = self._replicas[replica]
        if isinstance(change, changes.Booked):
            if booking := self._book(change, now):
                bookings[change.lease] = booking
        elif booking := bookings.get(change.lease):
            if isinstance(change, changes.Released):
                del bookings[change.lease]
                booking.release(now, change.cached_tokens, change.output_tokens, change.served)
            elif isinstance(change, changes.Split):
                booking.split()
            else:
                booking.end_prefill()

    def forget(self, replica: str, now: float) -> None:
        """Release the requests of a replica that has died, or whose changes were lost."""
        for booking in self._replicas.pop(replica, {}).values():
            booking.release(now, None, 0, served=True)

    def stats(self, now: float | None = None) -> Mapping[str, WorkerStats]:
        if now is not None:
            self._tick(now)
        requests: Counter[Engine] = Counter()
        prefill: Counter[Engine] = Counter()
        for bookings in self._replicas.values():
            for booking in bookings.values():
                requests[booking.engine] += 1
                prefill[booking.engine] += booking.prefill_tokens
        return {
            name: _stats(worker.engines, requests, prefill, self._now)
            for name, worker in self._workers.items()
        }

    def _lease(
        self,
        prefix: Prefix,
        now: float,
        exclude: Container[str],
        waited: float,
        max_wait: float,
        policy: Policy | None = None,
    ) -> Lease | None:
        context = self._context(prefix, now, exclude, waited, max_wait)
        policy = policy or (self._policy if prefix.tokens else self._policy_without_ids)
        if (choice := policy.choose(context)) is None:
            return None
        return Lease(choice, context, self._tracker, next(self._lease_numbers), self.publish)

    def _book(self, booked: changes.Booked, now: float) -> Booking | None:
        engines = self._engines_of(booked.worker)
        ranked = (e for e in engines if e.data_parallel_rank == booked.data_parallel_rank)
        if not (engine := next(ranked, None)):
            return None
        self._tick(now)
        prefix = HashedPrefix(
            booked.tokens,
            booked.conversation_key,
            booked.block_hashes,
            packed_ids=b"",
            prompt_hashes=booked.prompt_hashes,
        )
        tracker, waited = self._tracker, booked.waited_seconds
        known = tracker.find(prefix) if prefix.tokens else None
        return Booking(engine, tracker, prefix, known, booked.expectation, now, waited)

    def _context(
        self,
        prefix: Prefix,
        now: float,
        exclude: Container[str],
        waited: float = 0,
        max_wait: float = 0,
    ) -> RoutingContext:
        engines = [e for e in self._engines if e.available and e.worker not in exclude]
        if not engines:
            raise NoWorkerError(f"none of {len(self._workers)} workers can take the request")
        self._tick(now)
        tracker = self._tracker
        return RoutingContext(
            prefix=prefix,
            conversation=tracker.find(prefix) if prefix.tokens else None,
            engines=engines,
            return_model=tracker.return_model,
            traffic_share=(self._booked_requests + 1) / (self._all_requests + 1),
            now=now,
            waited_seconds=waited,
            max_wait_seconds=max_wait,
            is_key_shared=tracker.is_key_shared(prefix),
        )

    def _tick(self, now: float) -> None:
        self._now = now
        self._tracker.expire(now)
        if now - self._ticked_at < _TICK_SECONDS:
            return
        self._ticked_at = now
        self._booked_requests *= _SHARE_DECAY
        self._all_requests *= _SHARE_DECAY
        for engine in self._engines:
            engine.tick(now)
            self._booked_requests += engine.in_flight
            self._all_requests += engine.requests

    def _engines_of(self, name: str) -> Sequence[Engine]:
        return self._workers[name].engines if name in self._workers else ()

    def _list_engines(self) -> None:
        listed = [engine for worker in self._workers.values() for engine in worker.engines]
        for engine in set(self._engines).difference(listed):
            engine.reset_cache()  # its conversations still refer to it
        self._engines = listed
        limit = _CONVERSATIONS_PER_ENGINE * len(self._engines)
        self._tracker.max_conversations = min(_MAX_CONVERSATIONS, limit)


def _stats(
    engines: Sequence[Engine], requests: Counter[Engine], prefill: Counter[Engine], now: float
) -> WorkerStats:
    """`requests` and `prefill` are the other replicas' part of the load."""
    observed_at = engines[0].observed_at
    return WorkerStats(
        available=engines[0].available,
        in_flight=sum(engine.in_flight - requests[engine] for engine in engines),
        prefill_tokens=sum(engine.prefill_tokens - prefill[engine] for engine in engines),
        indexed_tokens=sum(engine.cache.approximate.tokens for engine in engines),
        cache_tokens=sum(engine.cache_tokens for engine in engines),
        seats=sum(len(engine.reservations.owners) for engine in engines),
        seated_tokens=sum(engine.reservations.tokens for engine in engines),
        kv_events=all(engine.cache.is_precise for engine in engines),
        load_age_seconds=None if observed_at is None else now - observed_at,
        moves=sum(engine.moves for engine in engines),
        waits=sum(engine.waits for engine in engines),
        wait_seconds=sum(engine.wait_seconds for engine in engines),
    )
