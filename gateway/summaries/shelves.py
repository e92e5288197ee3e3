"""Gives each request its own view of the store and the writer."""

import asyncio
from collections.abc import Sequence
from hashlib import blake2b

from budget.serving import EMPTY_ENTRY, Memo, SummaryJob, is_constraints_key
from gateway.base.tasks import Tasks
from gateway.config.summary_store import StoreConfig
from gateway.metrics.series import Metrics
from gateway.summaries.guard import GuardedStore
from gateway.summaries.writer import Assignment, Complete, Customer, Writer


class Summaries:
    def __init__(
        self, config: StoreConfig, complete: Complete, metrics: Metrics, tasks: Tasks
    ) -> None:
        self.store = GuardedStore(config, metrics)
        self.steps = metrics.counter(
            "summaries_steps", "Steps, by their use of a summary.", "result"
        )
        self.lists = Memo()
        """Copies of the entries for lists of constraints, without which a request may not fit.
        An entry never changes, so a copy can stand in for a store that is down."""
        self._writer = Writer(self.store, complete, metrics, tasks)
        self._loop = asyncio.get_running_loop()

    def shelf(self, customer: Customer, *, dry_run: bool) -> "RequestShelf":
        """For one request, in a thread. A dry run only reads."""
        return RequestShelf(self, customer, dry_run)

    def assign(self, assignment: Assignment) -> None:
        self._loop.call_soon_threadsafe(self._writer.start, assignment)

    def close(self) -> None:
        self.store.close()


class RequestShelf:
    def __init__(self, summaries: Summaries, customer: Customer, dry_run: bool) -> None:
        self._summaries, self._customer = summaries, customer
        self._may_write = not dry_run
        scope = ascii((customer.model, customer.salt)).encode()
        self._prefix = f"{blake2b(scope, digest_size=16).hexdigest()}:"
        self.lacks_list = False
        """Whether the store may hold a list of constraints that it could not give."""

    def read(self, keys: Sequence[str]) -> Sequence[str | None]:
        scoped = [self._prefix + key for key in keys]
        values = self._summaries.store.call(self._customer.model, lambda store: store.read(scoped))
        if values is None:
            self._may_write = False
            values = [self._summaries.lists.find(key) for key in scoped]
            self.lacks_list |= any(map(is_constraints_key, keys)) and values[-1] is None
        else:
            for key, value in zip(keys, values, strict=True):
                self._copy(key, value)
        return values

    def set_if_absent(self, key: str, value: str) -> str | None:
        if not self._may_write:
            return value
        model, scoped = self._customer.model, self._prefix + key
        result = "missing" if value == EMPTY_ENTRY else "used"
        self._summaries.steps.labels(model, result).inc()
        settled = self._summaries.store.call(model, lambda store: store.settle(scoped, value))
        self._copy(key, settled)
        return settled or (value if is_constraints_key(key) else None)

    def enqueue(self, commission: SummaryJob) -> None:
        if self._may_write:
            key = self._prefix + commission.key
            self._summaries.assign(Assignment(commission, key, self._customer))

    def _copy(self, key: str, value: str | None) -> None:
        lists, scoped = self._summaries.lists, self._prefix + key
        if value and is_constraints_key(key) and lists.find(scoped) != value:
            lists.put(scoped, value)
