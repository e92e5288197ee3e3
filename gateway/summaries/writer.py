"""This module has workers write summaries in the background, and stores the results."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec

from budget.serving import SummaryJob
from gateway.base.errors import ApiError
from gateway.base.log import log
from gateway.base.tasks import Tasks
from gateway.metrics.series import Metrics
from gateway.summaries.guard import GuardedStore
from gateway.tenants.tenant import Tenant
from router import NoWorkerError

Complete = Callable[[Mapping[str, Any]], Awaitable[bytes]]
"""This function runs a chat completion on the model that the request names."""
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_FAILURES = (ApiError, NoWorkerError, aiohttp.ClientError, TimeoutError)

MAX_RUNNING = 8
MAX_WAITING = 128
# A summary that keeps failing would otherwise cost a generation on every turn.
QUICK_ATTEMPTS = 3
RETRY_SECONDS = 60
_REMEMBERED_FAILURES = 4096
_BUCKETS = (0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0)


@dataclass(frozen=True, slots=True)
class Customer:
    """A scope says whom a summary is for. Entries are kept apart by model and cache salt."""

    model: str
    summariser: str
    salt: str
    tenant: Tenant


@dataclass(frozen=True, slots=True)
class Assignment:
    """This is a summary job together with its scope and its key in the store."""

    job: SummaryJob
    key: str
    customer: Customer

    @property
    def model(self) -> str:
        return self.customer.model

    def request(self) -> dict[str, Any]:
        salt = {"cache_salt": self.customer.salt} if self.customer.salt else {}
        return {"model": self.customer.summariser, **self.job.build_request(), **salt}


class Writer:
    """The writer runs a bounded number of summary jobs on the event loop, once for each key."""

    def __init__(
        self, store: GuardedStore, complete: Complete, metrics: Metrics, tasks: Tasks
    ) -> None:
        self._store, self._complete, self._tasks = store, complete, tasks
        self._pending: set[str] = set()
        self._running = asyncio.Semaphore(MAX_RUNNING)
        self._failures: dict[str, tuple[int, float]] = {}
        self._results = metrics.counter("summaries", "Summaries asked for.", "summary", "result")
        self._tokens = metrics.counter("summaries_tokens", "Tokens spent on summaries.", "kind")
        self._seconds = metrics.histogram("summaries_seconds", "Time to write a summary.", _BUCKETS)

    def start(self, scoped: Assignment) -> None:
        failures, failed_at = self._failures.get(scoped.key, (0, 0))
        cooling_down = failures >= QUICK_ATTEMPTS and time.monotonic() < failed_at + RETRY_SECONDS
        if cooling_down or scoped.key in self._pending:
            return
        if len(self._pending) >= MAX_RUNNING + MAX_WAITING:
            self._results.labels(scoped.model, scoped.job.kind, "dropped").inc()
            return
        self._pending.add(scoped.key)
        self._tasks.start(self._attempt(scoped))

    async def _attempt(self, scoped: Assignment) -> None:
        key, model, kind = scoped.key, scoped.model, scoped.job.kind
        try:
            async with self._running:
                result, problem = await self._write(scoped)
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

    async def _write(self, scoped: Assignment) -> tuple[str, str | None]:
        """Runs one job. Returns the `result` label for metrics, and the problem if it failed."""
        model, started = scoped.model, time.monotonic()
        try:
            raw = await self._complete(await asyncio.to_thread(scoped.request))
            reply = msgspec.json.decode(raw)
        except aiohttp.ClientResponseError as error:
            return "failed", f"the worker answered {error.status}"
        except _NOT_JSON:
            return "failed", "JSONDecodeError"
        except _FAILURES as error:
            return "failed", str(error) if isinstance(error, ApiError) else type(error).__name__
        self._seconds.labels(model).observe(time.monotonic() - started)
        match reply:
            case {"usage": {"prompt_tokens": int(prompt), "completion_tokens": int(output)}}:
                self._tokens.labels(model, "prompt").inc(prompt)
                self._tokens.labels(model, "output").inc(output)
                scoped.customer.tenant.spend(prompt + output, time.monotonic())
        match reply:
            case {"choices": [{"finish_reason": "stop", "message": {"content": str(text)}}]}:
                return await asyncio.to_thread(self._save, scoped, text)
        return "rejected", "it has no text, or was cut short"

    def _save(self, scoped: Assignment, text: str) -> tuple[str, str | None]:
        if (entry := scoped.job.to_entry(text)) is None:
            return "rejected", "it is empty or too long"
        kept = self._store.call(scoped.model, lambda store: store.settle(scoped.key, entry))
        return ("written", None) if kept else ("failed", "the store is down")
