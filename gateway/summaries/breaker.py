"""A circuit breaker keeps a failing summary store from failing or slowing requests."""

import time
from collections.abc import Callable
from threading import Lock
from typing import TypeVar

from gateway.base.log import log
from gateway.config.summary_store import StoreConfig
from gateway.metrics.series import Metrics
from gateway.summaries.store import Store, StoreError

T = TypeVar("T")
COOL_DOWN_SECONDS = 5


class CircuitBreaker:
    """The breaker opens the store on first use, and skips it briefly after a failure."""

    def __init__(self, config: StoreConfig, metrics: Metrics) -> None:
        self.problem: str | None = None
        """The problem says why the latest call failed, if it did."""
        self._config = config
        self._store: Store | None = None
        self._opening = Lock()
        self._retry_at: float | None = None
        self._errors = metrics.counter("summaries_store_errors", "Calls that the store missed.")

    def call(self, model: str, action: Callable[[Store], T]) -> T | None:
        """Run a blocking action on the store. Return None if the store is unavailable."""
        if self._retry_at is not None:
            if time.monotonic() < self._retry_at:
                self._errors.labels(model).inc()
                return None
            self._retry_at = time.monotonic() + COOL_DOWN_SECONDS  # one caller tries at a time
        try:
            result = action(self._backend())
        except StoreError as error:
            if self._retry_at is None:
                log("summary_store_down", level="warning", problem=str(error))
            self.problem, self._retry_at = str(error), time.monotonic() + COOL_DOWN_SECONDS
            self._errors.labels(model).inc()
            return None
        if self._retry_at is not None:
            self.problem = self._retry_at = None
            log("summary_store_up")
        return result

    def close(self) -> None:
        if self._store:
            self._store.close()

    def _backend(self) -> Store:
        # A gateway without summaries loads neither client.
        with self._opening:
            if self._store is None and self._config.url:
                from gateway.summaries.valkey import ValkeyStore

                self._store = ValkeyStore(self._config)
            elif self._store is None:
                from gateway.summaries.sqlite import SqliteStore

                self._store = SqliteStore(self._config)
            return self._store
