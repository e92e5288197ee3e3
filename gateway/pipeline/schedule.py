"""The schedule phase chooses the worker for each attempt. It sends nothing."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gateway.models.pool import WorkerPool
from gateway.request.outcome import RelayResult
from gateway.request.prepared import PreparedRequest
from gateway.workers.worker import Worker
from router import Lease, NoWorkerError

MAX_SENDS = 2
"""A request may be what kills its worker, so it is not handed round the whole pool.

A worker that cannot be reached, or that declines the request, uses up no send. It is tried once.
"""
LISTEN_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Placement:
    """A placement is the worker for one attempt, and the router's lease on it."""

    prepared: PreparedRequest
    worker: Worker
    lease: Lease
    fresh_connection: bool = False
    """A request that is sent again takes a new connection, in case the last one was at fault."""

    @property
    def headers(self) -> Mapping[str, str]:
        rank = self.lease.data_parallel_rank
        return {} if rank is None else {"x-data-parallel-rank": str(rank)}

    def finish(self, result: RelayResult) -> None:
        served = result.first_token_at is not None
        self.lease.release(time.monotonic(), result.usage, served=served)


async def schedule(
    prepared: PreparedRequest, pool: WorkerPool, model_name: str, failed: Sequence[RelayResult] = ()
) -> Placement | None:
    """Place a request after its `failed` attempts, or return None if it can have no more.

    A first attempt may wait for room in a cache. The router bounds that wait.
    """

    def ineligible() -> frozenset[str]:
        # This is asked again after each wait, during which a worker may have joined.
        required = prepared.required_worker
        others = pool.workers.keys() - {required} if required else ()
        return pool.workers_without(model_name, prepared.min_release).union(others)

    failures = [attempt.failure for attempt in failed if attempt.failure]
    sends = sum(failure.sent and not failure.declined for failure in failures)
    if sends >= MAX_SENDS or any(failure.mid_reply for failure in failures):
        return None
    try:
        if failed:
            lease = await _reroute(prepared, pool, ineligible, failed)
        else:
            prefix = prepared.prefix
            lease = await pool.router.acquire(prefix, time.monotonic, asyncio.sleep, ineligible)
    except NoWorkerError:
        return None
    return Placement(prepared, pool.workers[lease.worker], lease, fresh_connection=sends > 0)


async def _reroute(
    prepared: PreparedRequest,
    pool: WorkerPool,
    ineligible: Callable[[], frozenset[str]],
    failed: Sequence[RelayResult],
) -> Lease:
    def route(exclude: frozenset[str]) -> Lease:
        return pool.router.route(prepared.prefix, time.monotonic(), exclude | ineligible())

    tried, last = frozenset(attempt.worker for attempt in failed), failed[-1]
    if last.reply or not last.failure or last.failure.declined or not last.failure.sent:
        return route(tried)
    for exclude in (tried | await _silent_workers(pool, tried | ineligible()), tried):
        with suppress(NoWorkerError):
            return route(exclude)
    return route(tried - {last.worker})  # the fault may have been one socket's


async def _silent_workers(pool: WorkerPool, exclude: frozenset[str]) -> frozenset[str]:
    """Find the workers that have requests and send nothing, so that no last try goes to them."""
    others = [w for w in pool.workers.values() if w.available and w.url not in exclude]
    chunks = {worker: worker.chunks for worker in others if worker.attempts}
    if len(others) > 1 and chunks:
        await asyncio.sleep(LISTEN_SECONDS)
    return frozenset(w.url for w, before in chunks.items() if w.attempts and w.chunks == before)
