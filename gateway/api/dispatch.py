"""Routes a request, and fails over to another worker while that is safe."""

import time

from aiohttp import web

from gateway.api.attempt import Attempt, Exchange, WorkerFailedError
from gateway.config import Timeouts
from gateway.errors import ApiError, unavailable
from gateway.reporting.outcome import Outcome
from gateway.workers.connections import Connections
from gateway.workers.fleet import Fleet
from gateway.workers.model import Model
from router import Lease, NoWorkerError

# A request may be what kills its worker, so it is not handed round the pool.
MAX_SENDS = 2


class Dispatcher:
    def __init__(self, fleet: Fleet, connections: Connections, timeouts: Timeouts) -> None:
        self._fleet = fleet
        self._connections = connections
        self._timeouts = timeouts

    async def dispatch(self, exchange: Exchange, model: Model, name: str) -> web.StreamResponse:
        outcome = exchange.outcome
        exclude = model.workers_without(name)
        sends, failure, broken = 0, None, None
        while sends < MAX_SENDS:
            lease = _route(exchange, model, exclude)
            if lease is None and broken:  # no other worker, but the fault may be one socket's
                lease = _route(exchange, model, exclude - {broken})
            if lease is None:
                break
            worker = model.workers[lease.worker]
            outcome.worker, outcome.attempts = worker.url, outcome.attempts + 1
            outcome.predicted_cached_tokens = lease.predicted_cached_tokens
            try:
                attempt = Attempt(exchange, worker, lease, self._timeouts)
                return await attempt.run(self._connections, fresh=sends > 0)
            except WorkerFailedError as error:
                failure = error
                exclude = exclude | {worker.url}
                sends += error.sent
                broken = worker.url if error.sent and error.reply is None else None
                if not error.sent:
                    self._fleet.mark_down(worker, str(error))
            finally:
                _release(lease, outcome)
        return _give_up(failure, model, outcome)


def _route(exchange: Exchange, model: Model, exclude: frozenset[str]) -> Lease | None:
    try:
        return model.router.route(exchange.job.prefix, time.monotonic(), exclude)
    except NoWorkerError:
        return None


def _release(lease: Lease, outcome: Outcome) -> None:
    usage = outcome.usage
    lease.release(
        time.monotonic(),
        cached_tokens=usage.cached_tokens if usage else None,
        output_tokens=usage.output_tokens if usage else 0,
        served=outcome.first_byte_at is not None,
    )


def _give_up(failure: WorkerFailedError | None, model: Model, outcome: Outcome) -> web.Response:
    if failure is None or not failure.sent:
        raise unavailable(f"The model {model.name} has no live worker.")
    if failure.reply is None:
        raise ApiError(failure.status, "worker_failed", f"The worker failed: {failure}.")
    outcome.status = failure.status
    return failure.reply
