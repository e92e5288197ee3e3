"""The reconciler keeps the registry equal to the configured and the discovered workers."""

import asyncio

from gateway.config.discovery import DiscoveryConfig
from gateway.models.health import check_health
from gateway.models.kv_events import follow_events
from gateway.models.registry import Registry
from gateway.models.stall import detect_stalls
from gateway.workers.discovery.follow import discover


class Reconciler:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._config = registry, registry.config
        self._connections, self._tasks = registry.resources.connections, registry.resources.tasks
        self._discovery_config = DiscoveryConfig()
        self._found: frozenset[str] = frozenset()
        self._discovery: asyncio.Task[None] | None = None
        self._health_checks: dict[str, asyncio.Task[None]] = {}

    def reconcile(self) -> None:
        """Follow the config in force. Call this at the start and after each reload."""
        config = self._config.current
        if config.discovery != self._discovery_config:
            if self._discovery:
                self._discovery.cancel()
            self._discovery = self._tasks.start(discover(config.discovery, self._update))
        self._discovery_config = config.discovery
        self._update(self._found)

    def _update(self, found: frozenset[str]) -> None:
        self._found = found
        wanted = dict.fromkeys([*self._config.current.workers, *sorted(found)])
        for url in self._health_checks.keys() - wanted:
            self._health_checks.pop(url).cancel()
            self._registry.remove(url)
        for url in wanted:
            if url not in self._health_checks:
                parts = self._registry.add(url), self._registry, self._connections
                self._health_checks[url] = self._tasks.start(check_health(*parts))
                self._tasks.start(detect_stalls(*parts))
                self._tasks.start(follow_events(*parts))
