"""Gives each request its own view of the store and the writer."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

from budget.summaries.shelf import NO_SUMMARY, Commission, Shelf, entry
from gateway.reporting.metrics import Metrics
from gateway.summaries.config import StoreConfig
from gateway.summaries.guard import GuardedStore
from gateway.summaries.writer import Assignment, Complete, Writer
from gateway.tasks import Tasks


class Summaries:
    def __init__(self, config: StoreConfig, metrics: Metrics, tasks: Tasks) -> None:
        self._store = GuardedStore(config, metrics)
        self._writer = Writer(self._store, metrics, tasks)
        self._loop = asyncio.get_running_loop()
        self._steps = metrics.counter(
            "summary_steps", "Steps, by whether a summary was ready.", "result"
        )

    def shelf(self, *, model: str, scope: str, complete: Complete, dry_run: bool = False) -> Shelf:
        """For use in a thread. No scope sees another's entries. A dry run only reads."""

        def order(commission: Commission, key: str) -> None:
            assignment = Assignment(commission, key, model, complete)
            self._loop.call_soon_threadsafe(self._writer.start, assignment)

        def count_step(result: str) -> None:
            self._steps.labels(model, result).inc()

        digest = blake2b(scope.encode(errors="surrogatepass"), digest_size=16).hexdigest()
        return _Shelf(self._store, model, f"{digest}:", dry_run, order, count_step)

    def close(self) -> None:
        self._store.close()


@dataclass(slots=True)
class _Shelf:
    store: GuardedStore
    model: str
    prefix: str
    dry_run: bool
    start: Callable[[Commission, str], None]
    count_step: Callable[[str], None]
    is_down: bool = False

    def read(self, keys: Sequence[str]) -> Sequence[str | None]:
        scoped = [self.prefix + key for key in keys]
        values = self.store.call(self.model, lambda store: store.read(scoped))
        self.is_down |= values is None
        return values or [None] * len(keys)

    def settle(self, key: str, value: str) -> str | None:
        if self.dry_run or self.is_down:
            return value
        self.count_step("missing" if value == entry(NO_SUMMARY) else "used")
        return self.store.call(self.model, lambda store: store.settle(self.prefix + key, value))

    def order(self, commission: Commission) -> None:
        if not (self.dry_run or self.is_down):
            self.start(commission, self.prefix + commission.key)
