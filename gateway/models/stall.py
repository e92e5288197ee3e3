"""Stall detection ejects a worker that has stopped generating, whatever its health check says."""

import asyncio
import time

import aiohttp
import msgspec

from gateway.base.tasks import expire
from gateway.models.registry import Registry
from gateway.workers.connections import Connections
from gateway.workers.worker import BUSY_STATUSES, Worker

CHECKS_PER_STALL = 8


async def detect_stalls(worker: Worker, registry: Registry, connections: Connections) -> None:
    """Silence alone may be one slow request, so after half the time the worker gets a probe.

    This goes on after the worker's removal, until its last request has ended.
    """
    seen, silent_checks = worker.progress(), 0
    while registry.workers.get(worker.url) is worker or worker.attempts:
        seconds = registry.config.current.timeouts.stall_seconds
        await asyncio.sleep(seconds / CHECKS_PER_STALL)
        before, seen = seen, worker.progress()
        worker.failing &= seen == before
        has_work = worker.attempts or worker.failing
        silent_checks = silent_checks + 1 if has_work and seen == before else 0
        if not worker.stalled and silent_checks < CHECKS_PER_STALL / 2:
            continue
        silent_checks = 0
        asked_at, chunks = time.monotonic(), worker.chunks
        if await _answers(worker, connections, seconds / 2):
            worker.failing = False
            registry.mark_stalled(worker, False)
            continue
        # A worker that is shutting down refuses the probe at once, yet finishes what it has.
        await asyncio.sleep(asked_at + seconds / 2 - time.monotonic())
        if worker.chunks == chunks and (worker.fault or worker.progress() == seen):
            registry.mark_stalled(worker, True)
            expire(worker.attempts)


async def _answers(worker: Worker, connections: Connections, seconds: float) -> bool:
    """A refusal is an answer too: not every model generates, and a full queue says 503."""
    model = worker.card and worker.card.name
    body = msgspec.json.encode({"model": model, "prompt": "1", "max_tokens": 1})
    try:
        await connections.post(f"{worker.url}/v1/completions", body, seconds)
    except (aiohttp.ClientError, TimeoutError) as error:
        status = error.status if isinstance(error, aiohttp.ClientResponseError) else 500
        return status < 500 or status in BUSY_STATUSES
    return True
