"""Keeps a failing store from failing or slowing requests."""

import time
from collections.abc import Callable
from threading import Lock
from typing import TypeVar

from gateway.base.log import log
from gateway.config.summary_store import StoreConfig
from gateway.metrics.series import Metrics
from gateway.summaries.store import Store, StoreError

T = TypeVar("T")
REST_SECONDS = 5


class GuardedStore:
    """Opens the store at its first use, and leaves it alone for a while after a failure."""

    def __init__(self, config: StoreConfig, metrics: Metrics) -> None:
        self._config = config
        self._store: Store | None = None
        self._opening = Lock()
        self._rests_until: float | None = None
        self._errors = metrics.counter("summaries_store_errors", "Calls that the store missed.")

    def call(self, model: str, action: Callable[[Store], T]) -> T | None:
        """Blocks. None if the store cannot be used."""
        if self._rests_until is not None:
            if time.monotonic() < self._rests_until:
                self._errors.labels(model).inc()
                return None
            self._rests_until = time.monotonic() + REST_SECONDS  # one caller tries at a time
        try:
            result = action(self._opened())
        except StoreError as error:
            if self._rests_until is None:
                log("summary_store_down", level="warning", problem=str(error))
            self._rests_until = time.monotonic() + REST_SECONDS
            self._errors.labels(model).inc()
            return None
        if self._rests_until is not None:
            self._rests_until = None
            log("summary_store_up")
        return result

    def close(self) -> None:
        if self._store:
            self._store.close()

    def _opened(self) -> Store:
        # A gateway without summaries loads neither client.
        with self._opening:
            if self._store is None and self._config.url:
                from gateway.summaries.valkey import ValkeyStore

                self._store = ValkeyStore(self._config)
            elif self._store is None:
                from gateway.summaries.sqlite import SqliteStore

                self._store = SqliteStore(self._config)
            return self._store
