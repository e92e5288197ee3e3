"""Has workers write summaries, in the background."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
import orjson

from budget.serving import SummaryJob
from gateway.base.errors import ApiError
from gateway.base.log import log
from gateway.base.tasks import Tasks
from gateway.metrics.series import Metrics
from gateway.summaries.guard import GuardedStore
from gateway.tenants.tenant import Tenant
from router import NoWorkerError

Complete = Callable[[Mapping[str, Any]], Awaitable[bytes]]
"""Runs a chat completion on the model that it names."""
_FAILURES = (ApiError, NoWorkerError, aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError)

MAX_RUNNING = 8
MAX_WAITING = 128
# A summary that keeps failing would else cost a generation on every turn.
QUICK_ATTEMPTS = 3
RETRY_SECONDS = 60
_REMEMBERED_FAILURES = 4096
_SECONDS = (0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0)


@dataclass(frozen=True, slots=True)
class Customer:
    """Whom a summary is for. Entries are kept apart by model and salt."""

    model: str
    summariser: str
    salt: str
    tenant: Tenant


@dataclass(frozen=True, slots=True)
class Assignment:
    commission: SummaryJob
    key: str
    customer: Customer

    @property
    def model(self) -> str:
        return self.customer.model

    def request(self) -> dict[str, Any]:
        salt = {"cache_salt": self.customer.salt} if self.customer.salt else {}
        return {"model": self.customer.summariser, **self.commission.build_request(), **salt}


class Writer:
    """Runs on the event loop."""

    def __init__(
        self, store: GuardedStore, complete: Complete, metrics: Metrics, tasks: Tasks
    ) -> None:
        self._store, self._complete, self._tasks = store, complete, tasks
        self._pending: set[str] = set()
        self._running = asyncio.Semaphore(MAX_RUNNING)
        self._failures: dict[str, tuple[int, float]] = {}
        self._results = metrics.counter("summaries", "Summaries asked for.", "summary", "result")
        self._tokens = metrics.counter("summaries_tokens", "Tokens spent on summaries.", "kind")
        self._seconds = metrics.histogram("summaries_seconds", "Time to write a summary.", _SECONDS)

    def start(self, assignment: Assignment) -> None:
        failures, failed_at = self._failures.get(assignment.key, (0, 0))
        is_resting = failures >= QUICK_ATTEMPTS and time.monotonic() < failed_at + RETRY_SECONDS
        if is_resting or assignment.key in self._pending:
            return
        if len(self._pending) >= MAX_RUNNING + MAX_WAITING:
            self._results.labels(assignment.model, assignment.commission.kind, "dropped").inc()
            return
        self._pending.add(assignment.key)
        self._tasks.start(self._attempt(assignment))

    async def _attempt(self, assignment: Assignment) -> None:
        key, model, kind = assignment.key, assignment.model, assignment.commission.kind
        try:
            async with self._running:
                result, problem = await self._write(assignment)
        finally:
            self._pending.discard(key)
        failures, _ = self._failures.pop(key, (0, 0))
        if problem:
            self._failures[key] = (failures + 1, time.monotonic())
            if len(self._failures) > _REMEMBERED_FAILURES:
                del self._failures[next(iter(self._failures))]
            log(f"summary_{result}", level="warning", model=model, kind=kind, problem=problem)
        else:
            log("summary_written", model=model, kind=kind, entry=key)
        self._results.labels(model, kind, result).inc()

    async def _write(self, assignment: Assignment) -> tuple[str, str | None]:
        """The result, and what went wrong."""
        model, started = assignment.model, time.monotonic()
        try:
            raw = await self._complete(await asyncio.to_thread(assignment.request))
            reply = orjson.loads(raw)
        except aiohttp.ClientResponseError as error:
            return "failed", f"the worker answered {error.status}"
        except _FAILURES as error:
            return "failed", str(error) if isinstance(error, ApiError) else type(error).__name__
        self._seconds.labels(model).observe(time.monotonic() - started)
        match reply:
            case {"usage": {"prompt_tokens": int(prompt), "completion_tokens": int(output)}}:
                self._tokens.labels(model, "prompt").inc(prompt)
                self._tokens.labels(model, "output").inc(output)
                assignment.customer.tenant.spend(prompt + output, time.monotonic())
        match reply:
            case {"choices": [{"finish_reason": "stop", "message": {"content": str(text)}}]}:
                return await asyncio.to_thread(self._keep, assignment, text)
        return "rejected", "it has no text, or was cut short"

    def _keep(self, assignment: Assignment, text: str) -> tuple[str, str | None]:
        if (entry := assignment.commission.to_entry(text)) is None:
            return "rejected", "it is empty or too long"
        kept = self._store.call(assignment.model, lambda store: store.settle(assignment.key, entry))
        return ("written", None) if kept else ("failed", "the store is down")
