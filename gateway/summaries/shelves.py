"""This module gives each request its own view of the summary store and the writer."""

import asyncio
from collections.abc import Sequence
from hashlib import blake2b

from budget.serving import EMPTY_ENTRY, Memo, SummaryJob, is_constraints_key
from gateway.base.errors import ApiError
from gateway.base.tasks import Tasks
from gateway.config.summary_store import StoreConfig
from gateway.metrics.series import Metrics
from gateway.summaries.guard import REST_SECONDS, GuardedStore
from gateway.summaries.writer import Assignment, Complete, Customer, Writer


class Summaries:
    """This service owns the summary store and the writer, which all requests share."""

    def __init__(
        self, config: StoreConfig, complete: Complete, metrics: Metrics, tasks: Tasks
    ) -> None:
        self.store = GuardedStore(config, metrics)
        self.steps = metrics.counter(
            "summaries_steps", "Steps, by their use of a summary.", "result"
        )
        self.lists = Memo()
        """This caches stored lists of constraints, without which a request may not fit.
        An entry never changes, so a copy can stand in for a store that is down."""
        self._writer = Writer(self.store, complete, metrics, tasks)
        self._loop = asyncio.get_running_loop()

    def shelf(self, customer: Customer, *, dry_run: bool) -> "RequestShelf":
        """Returns the store that one request uses, from any thread. A dry run only reads."""
        return RequestShelf(self, customer, dry_run)

    def enqueue(self, job: Assignment) -> None:
        self._loop.call_soon_threadsafe(self._writer.start, job)

    def close(self) -> None:
        self.store.close()


class RequestShelf:
    """This is one request's `SummaryStore`. It prefixes every key with a hash of model and salt."""

    def __init__(self, summaries: Summaries, customer: Customer, dry_run: bool) -> None:
        self._summaries, self._customer = summaries, customer
        self._may_write = not dry_run
        scope = ascii((customer.model, customer.salt)).encode()
        self._prefix = f"{blake2b(scope, digest_size=16).hexdigest()}:"
        self._lacks_constraints = False

    def read(self, keys: Sequence[str]) -> Sequence[str | None]:
        scoped = [self._prefix + key for key in keys]
        values = self._summaries.store.call(self._customer.model, lambda store: store.read(scoped))
        if values is None:
            self._may_write = False
            values = [self._summaries.lists.find(key) for key in scoped]
            self._lacks_constraints |= any(map(is_constraints_key, keys)) and values[-1] is None
        else:
            for key, value in zip(keys, values, strict=True):
                self._cache_constraints(key, value)
        return values

    def set_if_absent(self, key: str, value: str) -> str | None:
        if not self._may_write:
            return value
        model, scoped = self._customer.model, self._prefix + key
        result = "missing" if value == EMPTY_ENTRY else "used"
        self._summaries.steps.labels(model, result).inc()
        stored = self._summaries.store.call(model, lambda store: store.settle(scoped, value))
        self._cache_constraints(key, stored)
        return stored or (value if is_constraints_key(key) else None)

    def enqueue(self, job: SummaryJob) -> None:
        if self._may_write:
            key = self._prefix + job.key
            self._summaries.enqueue(Assignment(job, key, self._customer))

    def raise_if_incomplete(self) -> None:
        if self._lacks_constraints:
            problem = "This conversation needs the summary store, which is down."
            raise ApiError(503, "store_down", problem, retry_after_seconds=REST_SECONDS)

    def _cache_constraints(self, key: str, value: str | None) -> None:
        lists, scoped = self._summaries.lists, self._prefix + key
        if value and is_constraints_key(key) and lists.find(scoped) != value:
            lists.put(scoped, value)
