"""The writer has workers write summaries in the background, and stores the results."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any

import aiohttp
import msgspec

from budget.serving import SummaryJob
from gateway.base.errors import ApiError
from gateway.base.log import log
from gateway.base.tasks import Tasks
from gateway.metrics.series import Metrics
from gateway.summaries.breaker import CircuitBreaker
from gateway.tenants.tenant import Tenant
from router import NoWorkerError

Complete = Callable[[Tenant, Mapping[str, Any]], Awaitable[bytes]]
"""`Complete` runs a chat completion on the model that the request names, and bills it."""
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_FAILURES = (ApiError, NoWorkerError, aiohttp.ClientError, TimeoutError)

MAX_RUNNING = 8
MAX_WAITING = 128
# A summary that keeps failing would otherwise cost a generation on every turn.
QUICK_ATTEMPTS = 3
RETRY_SECONDS = 60
_REMEMBERED_FAILURES = 4096
_BUCKETS = (0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0)


@dataclass(frozen=True)
class SummaryScope:
    """A scope says whom a summary is for. Entries are kept apart by model and cache salt."""

    model: str
    summariser: str
    salt: str
    tenant: Tenant

    def key(self, unscoped: str) -> str:
        return f"{self._hash}:{unscoped}"

    @cached_property
    def _hash(self) -> str:
        return blake2b(ascii((self.model, self.salt)).encode(), digest_size=16).hexdigest()


class Writer:
    """The writer runs a bounded number of summary jobs on the event loop, once for each key."""

    def __init__(
        self, store: CircuitBreaker, complete: Complete, metrics: Metrics, tasks: Tasks
    ) -> None:
        self._store, self._complete, self._tasks = store, complete, tasks
        self._loop = asyncio.get_running_loop()
        self._pending: set[str] = set()
        self._running = asyncio.Semaphore(MAX_RUNNING)
        self._failures: dict[str, tuple[int, float]] = {}
        self._results = metrics.counter("summaries", "Summaries asked for.", "summary", "result")
        self._tokens = metrics.counter("summaries_tokens", "Tokens spent on summaries.", "kind")
        self._seconds = metrics.histogram("summaries_seconds", "Time to write a summary.", _BUCKETS)

    def enqueue(self, job: SummaryJob, scope: SummaryScope) -> None:
        """Any thread may call this."""
        self._loop.call_soon_threadsafe(self._start, job, scope)

    def _start(self, job: SummaryJob, scope: SummaryScope) -> None:
        key = scope.key(job.key)
        failures, failed_at = self._failures.get(key, (0, 0))
        cooling_down = failures >= QUICK_ATTEMPTS and time.monotonic() < failed_at + RETRY_SECONDS
        if cooling_down or key in self._pending:
            return
        if len(self._pending) >= MAX_RUNNING + MAX_WAITING:
            self._results.labels(scope.model, job.kind, "dropped").inc()
            return
        self._pending.add(key)
        self._tasks.start(self._attempt(job, scope))

    async def _attempt(self, job: SummaryJob, scope: SummaryScope) -> None:
        key, model, kind = scope.key(job.key), scope.model, job.kind
        try:
            async with self._running:
                result, problem = await self._write(job, scope)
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

    async def _write(self, job: SummaryJob, scope: SummaryScope) -> tuple[str, str | None]:
        """Run one job. Return the `result` label for metrics, and the problem if it failed."""
        model, started = scope.model, time.monotonic()
        salt = {"cache_salt": scope.salt} if scope.salt else {}
        try:
            request = {"model": scope.summariser, **await asyncio.to_thread(job.build_request)}
            reply = msgspec.json.decode(await self._complete(scope.tenant, request | salt))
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
        match reply:
            case {"choices": [{"finish_reason": "stop", "message": {"content": str(text)}}]}:
                return await asyncio.to_thread(self._save, job, scope, text)
        return "rejected", "it has no text, or was cut short"

    def _save(self, job: SummaryJob, scope: SummaryScope, text: str) -> tuple[str, str | None]:
        if (entry := job.to_entry(text)) is None:
            return "rejected", "it is empty or too long"
        key = scope.key(job.key)
        kept = self._store.call(scope.model, lambda store: store.set_if_absent(key, entry))
        return ("written", None) if kept else ("failed", "the store is down")
