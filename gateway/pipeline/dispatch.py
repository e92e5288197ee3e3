"""Routes a request, and fails over to another worker while that is safe."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web

from gateway.base.errors import ApiError, unavailable
from gateway.models.fleet import Fleet
from gateway.models.model import Model
from gateway.pipeline.attempt import Attempt, Exchange, WorkerFailedError
from gateway.request.prepared import NO_PREFIX
from gateway.request.record import Outcome
from gateway.workers.connections import Connections
from gateway.workers.worker import BUSY_STATUSES
from router import Lease, NoWorkerError

# A request may be what kills its worker, so it is not handed round the pool.
MAX_SENDS = 2
LISTEN_SECONDS = 0.25
OWN_REQUEST_SECONDS = 600

_Unfit = Callable[[], frozenset[str]]


class Dispatcher:
    def __init__(self, fleet: Fleet, connections: Connections) -> None:
        self._fleet = fleet
        self._connections = connections

    async def dispatch(self, exchange: Exchange, model: Model, name: str) -> web.StreamResponse:
        outcome = exchange.outcome
        tried: frozenset[str] = frozenset()
        sends, failure, broken = 0, None, None

        def unfit() -> frozenset[str]:
            """Asked after each wait, during which a worker may have joined."""
            holder = exchange.job.worker
            return model.workers_without(name).union(
                model.workers.keys() - {holder} if holder else ()
            )

        while sends < MAX_SENDS:
            if failure is None:
                lease = await _admit(exchange, model, unfit)
            else:
                lease = await _reroute(exchange, model, unfit, tried, broken)
            if lease is None:
                break
            worker = model.workers[lease.worker]
            outcome.worker, outcome.attempts = worker.url, outcome.attempts + 1
            outcome.predicted_cached_tokens = lease.predicted_cached_tokens
            outcome.best_cached_tokens = lease.best_cached_tokens
            try:
                attempt = Attempt(exchange, worker, lease, self._fleet.config)
                return await attempt.run(self._connections, fresh=sends > 0)
            except WorkerFailedError as error:
                failure = error
                tried |= {worker.url}
                sends += error.sent
                broken = worker.url if error.sent and error.reply is None else None
                worker.failing |= error.sent and error.status not in BUSY_STATUSES
                if not error.sent:
                    self._fleet.mark_down(worker, str(error))
            finally:
                served = outcome.first_byte_at is not None
                lease.release(time.monotonic(), outcome.usage, served=served)
        return _give_up(failure, model, outcome)

    async def complete(self, body: Mapping[str, Any]) -> bytes:
        """A chat completion for the gateway's own use, from the least loaded worker.

        Raises ApiError, NoWorkerError, aiohttp.ClientError or TimeoutError.
        """
        name, model = self._fleet.resolve(body["model"])
        lease = model.router.route(NO_PREFIX, time.monotonic(), model.workers_without(name))
        try:
            url, raw = (
                f"{lease.worker}/v1/chat/completions",
                msgspec.json.encode({**body, "model": name}),
            )
            return await self._connections.post(url, raw, OWN_REQUEST_SECONDS)
        finally:
            lease.release(time.monotonic())


async def _silent(model: Model, exclude: frozenset[str]) -> frozenset[str]:
    """Workers that have requests and send nothing. A last try is not spent on one that hangs."""
    others = [w for w in model.workers.values() if w.available and w.url not in exclude]
    chunks = {worker: worker.chunks for worker in others if worker.attempts}
    if len(others) > 1 and chunks:
        await asyncio.sleep(LISTEN_SECONDS)
    return frozenset(w.url for w, before in chunks.items() if w.attempts and w.chunks == before)


async def _admit(exchange: Exchange, model: Model, unfit: _Unfit) -> Lease | None:
    """A first attempt may wait for room in a cache. The router bounds the wait."""
    with suppress(NoWorkerError):
        return await model.router.acquire(exchange.job.prefix, time.monotonic, asyncio.sleep, unfit)
    return None


async def _reroute(
    exchange: Exchange, model: Model, unfit: _Unfit, tried: frozenset[str], broken: str | None
) -> Lease | None:
    choices = [tried]
    if broken:  # with no other worker, the fault may have been one socket's
        choices = [tried | await _silent(model, tried | unfit()), tried, tried - {broken}]
    for out in choices:
        with suppress(NoWorkerError):
            return model.router.route(exchange.job.prefix, time.monotonic(), out | unfit())
    return None


def _give_up(failure: WorkerFailedError | None, model: Model, outcome: Outcome) -> web.Response:
    if failure is None or not failure.sent:
        raise unavailable(f"The model {model.name} has no live worker.")
    if failure.reply is None:
        raise ApiError(failure.status, "worker_failed", f"The worker failed: {failure}.")
    outcome.status = failure.status
    return failure.reply
