"""All requests share one summary store and one writer, and each has its own view of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from budget.serving import EMPTY_ENTRY, Memo, SummaryJob, is_constraints_key
from gateway.base.errors import ApiError
from gateway.base.tasks import Tasks
from gateway.config.summary_store import StoreConfig
from gateway.metrics.series import Metrics
from gateway.summaries.breaker import COOL_DOWN_SECONDS, CircuitBreaker
from gateway.summaries.writer import Complete, SummaryScope, Writer

_LISTS_BYTES = 12 << 20


class Summaries:
    def __init__(
        self, config: StoreConfig, complete: Complete, metrics: Metrics, tasks: Tasks
    ) -> None:
        self.store = CircuitBreaker(config, metrics)
        self.steps = metrics.counter(
            "summaries_steps", "Steps, by their use of a summary.", "result"
        )
        self.lists = Memo(_LISTS_BYTES)
        """Stored lists of constraints are cached, since a request may not fit without them.
        An entry never changes, so a copy can stand in for a store that is down.
        They have a bound of their own, so that other traffic cannot evict them."""
        self.writer = Writer(self.store, complete, metrics, tasks)


@dataclass(slots=True)
class ScopedStore:
    """A scoped store is one request's `SummaryStore`. Any thread may use it."""

    summaries: Summaries
    scope: SummaryScope
    may_write: bool
    _lacks_constraints: bool = False

    def read(self, keys: Sequence[str]) -> Sequence[str | None]:
        scoped = [self.scope.key(key) for key in keys]
        values = self.summaries.store.call(self.scope.model, lambda store: store.read(scoped))
        if values is None:
            self.may_write = False
            values = [self.summaries.lists.find(key) for key in scoped]
            self._lacks_constraints |= any(map(is_constraints_key, keys)) and values[-1] is None
        else:
            for key, value in zip(keys, values, strict=True):
                self._cache_constraints(key, value)
        return values

    def set_if_absent(self, key: str, value: str) -> str | None:
        if not self.may_write:
            return value
        model, scoped = self.scope.model, self.scope.key(key)
        result = "missing" if value == EMPTY_ENTRY else "used"
        self.summaries.steps.labels(model, result).inc()
        stored = self.summaries.store.call(model, lambda store: store.set_if_absent(scoped, value))
        self._cache_constraints(key, stored)
        return stored or (value if is_constraints_key(key) else None)

    def enqueue(self, job: SummaryJob) -> None:
        if self.may_write:
            self.summaries.writer.enqueue(job, self.scope)

    def raise_if_incomplete(self) -> None:
        if self._lacks_constraints:
            problem = "This conversation needs the summary store, which is down."
            raise ApiError(503, "store_down", problem, retry_after_seconds=COOL_DOWN_SECONDS)

    def _cache_constraints(self, key: str, value: str | None) -> None:
        lists, scoped = self.summaries.lists, self.scope.key(key)
        if value and is_constraints_key(key) and lists.find(scoped) != value:
            lists.put(scoped, value)
