"""Playback sends traffic through the real router and simulated engines, in simulated time."""

import heapq
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import inf
from random import Random
from types import coroutine
from typing import Any

from gateway.simulator.engine import SimulatedEngine
from router import Capacity, Change, Lease, Prefix, Router, RoutingConfig, Usage

_SCRAPE_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Turn:
    prefix: Prefix
    output_tokens: int
    pause_seconds: float = 0
    """The client waits this long after its previous reply, or after it starts."""
    salt: str = ""
    tag: Any = None
    """The caller may put anything here, and gets it back with the result."""
    interval_seconds: float = 0
    """The request also comes no sooner than this after the client's previous one."""


@dataclass(frozen=True, slots=True)
class Client:
    """A client sends its requests one after another. They are read lazily."""

    turns: Iterable[Turn]
    start_at: float = 0


@dataclass(frozen=True, slots=True)
class Served:
    turn: Turn
    lease: Lease
    cached_tokens: int
    arrived_at: float
    sent_at: float
    first_token_at: float
    done_at: float
    """Later prompts may still delay the end."""


_Process = Generator[float | Served, None, None]
"""A client's process yields a result, or the time until which it sleeps."""


def play(
    clients: Iterable[Client],
    engines: Sequence[SimulatedEngine],
    config: RoutingConfig,
    *,
    replicas: int = 1,
    sharing_seconds: float | None = None,
    has_kv_events: bool = False,
    seed: int = 0,
    until: float = inf,
) -> Iterator[Served]:
    """Yield each request at its first token. `clients` come in the order of their `start_at`.

    Each request goes through one of `replicas` gateways, at random. None arrives after `until`.
    With `sharing_seconds` they share their changes, which take that long to arrive.
    """
    cluster = _Cluster(engines, config, replicas, Random(seed))
    if has_kv_events:
        cluster.subscribe()
    if sharing_seconds is not None:
        cluster.share(sharing_seconds)
    due: list[tuple[float, int, _Process]] = []
    order, coming = count(), iter(clients)
    client = next(coming, None)
    while client or due:
        if client and (not due or client.start_at <= due[0][0]):
            heapq.heappush(due, (client.start_at, next(order), cluster.serve(client, until)))
            client = next(coming, None)
            continue
        now, _, process = heapq.heappop(due)
        cluster.advance(now)
        for event in process:
            if not isinstance(event, Served):
                heapq.heappush(due, (event, next(order), process))
                break
            yield event


class _Cluster:
    def __init__(
        self, engines: Sequence[SimulatedEngine], config: RoutingConfig, replicas: int, rng: Random
    ) -> None:
        self._engines = {f"worker-{number}": engine for number, engine in enumerate(engines)}
        self._routers = [Router(config) for _ in range(replicas)]
        self._rng = rng
        self._now, self._scraped_at = 0.0, -inf
        self._changes: deque[tuple[float, int, Change]] = deque()
        for router in self._routers:
            for name, engine in self._engines.items():
                router.add(name, Capacity(engine.spec.block_tokens, engine.spec.cache_tokens), 0)

    def subscribe(self) -> None:
        for name, engine in self._engines.items():
            for router in self._routers:
                engine.subscribers += router.kv_event_handlers(name)

    def share(self, delay_seconds: float) -> None:
        def publish(sender: int, change: Change) -> None:
            self._changes.append((self._now + delay_seconds, sender, change))

        for number, router in enumerate(self._routers):
            router.publish = partial(publish, number)

    def advance(self, now: float) -> None:
        """Deliver the changes that are due, and read the engines' loads now and then."""
        self._now = now
        while self._changes and self._changes[0][0] <= now:
            due_at, sender, change = self._changes.popleft()
            for number, router in enumerate(self._routers):
                if number != sender:
                    router.apply(str(sender), change, due_at)
        if now - self._scraped_at >= _SCRAPE_SECONDS:
            self._scraped_at = now
            for name, engine in self._engines.items():
                for router in self._routers:
                    router.observe(name, engine.load(now), now)

    def serve(self, client: Client, until: float) -> _Process:
        arrived_at = now = client.start_at

        def clock() -> float:
            return now

        @coroutine
        def sleep(seconds: float) -> Generator[float, None, None]:
            nonlocal now
            yield (now := now + seconds)

        for turn in client.turns:
            arrived_at = now = max(now + turn.pause_seconds, arrived_at + turn.interval_seconds)
            if now > until:
                return
            yield now
            router, prefix = self._rng.choice(self._routers), turn.prefix
            lease = yield from router.acquire(prefix, clock, sleep).__await__()
            engine = self._engines[lease.worker]
            ids = memoryview(prefix.packed_ids).cast("I")
            run = engine.admit(ids, now, output_tokens=turn.output_tokens, salt=turn.salt)
            cached = run.cached_tokens
            sent_at = now
            while now < run.first_token_at:
                yield (now := run.first_token_at)
            lease.end_prefill(now)
            yield Served(turn, lease, cached, arrived_at, sent_at, now, run.done_at)
            while now < run.done_at:
                yield (now := run.done_at)
            engine.finish(run)
            lease.release(now, Usage(prefix.tokens, cached, turn.output_tokens))
