"""Gives each request its own view of the store and the writer."""

import asyncio
from collections.abc import Sequence
from hashlib import blake2b

from budget.summaries.shelf import NO_SUMMARY, Commission, Shelf, entry
from gateway.reporting.metrics import Metrics
from gateway.summaries.config import StoreConfig
from gateway.summaries.guard import GuardedStore
from gateway.summaries.writer import Assignment, Complete, Customer, Writer
from gateway.tasks import Tasks


class Summaries:
    def __init__(
        self, config: StoreConfig, complete: Complete, metrics: Metrics, tasks: Tasks
    ) -> None:
        self.store = GuardedStore(config, metrics)
        self.steps = metrics.counter(
            "summaries_steps", "Steps, by their use of a summary.", "result"
        )
        self._writer = Writer(self.store, complete, metrics, tasks)
        self._loop = asyncio.get_running_loop()

    def shelf(self, customer: Customer, *, dry_run: bool) -> Shelf:
        """For one request, in a thread. A dry run only reads."""
        return _Shelf(self, customer, dry_run)

    def assign(self, assignment: Assignment) -> None:
        self._loop.call_soon_threadsafe(self._writer.start, assignment)

    def close(self) -> None:
        self.store.close()


class _Shelf:
    def __init__(self, summaries: Summaries, customer: Customer, dry_run: bool) -> None:
        self._summaries, self._customer = summaries, customer
        self._may_write = not dry_run
        scope = ascii((customer.model, customer.salt)).encode()
        self._prefix = f"{blake2b(scope, digest_size=16).hexdigest()}:"

    def read(self, keys: Sequence[str]) -> Sequence[str | None]:
        scoped = [self._prefix + key for key in keys]
        values = self._summaries.store.call(self._customer.model, lambda store: store.read(scoped))
        self._may_write &= values is not None
        return values or [None] * len(keys)

    def settle(self, key: str, value: str) -> str | None:
        if not self._may_write:
            return value
        model, scoped = self._customer.model, self._prefix + key
        result = "missing" if value == entry(NO_SUMMARY) else "used"
        self._summaries.steps.labels(model, result).inc()
        return self._summaries.store.call(model, lambda store: store.settle(scoped, value))

    def order(self, commission: Commission) -> None:
        if self._may_write:
            key = self._prefix + commission.key
            self._summaries.assign(Assignment(commission, key, self._customer))
