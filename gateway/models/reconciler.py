"""The reconciler keeps the registry equal to the configured and the discovered workers."""

import asyncio
from functools import partial

from gateway.config.discovery import DiscoveryConfig
from gateway.models.health import check_health
from gateway.models.kv_events import follow_events
from gateway.models.registry import Registry
from gateway.models.stall import detect_stalls
from gateway.workers.discovery.follow import discover
from gateway.workers.worker import Role


class Reconciler:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._config = registry, registry.config
        self._connections, self._tasks = registry.resources.connections, registry.resources.tasks
        self._discovery_config = DiscoveryConfig()
        self._found = dict.fromkeys(Role, frozenset[str]())
        self._discovery: list[asyncio.Task[None]] = []
        self._health_checks: dict[str, asyncio.Task[None]] = {}

    def reconcile(self) -> None:
        """Follow the config in force. Call this at the start and after each reload."""
        config = self._config.current
        if config.discovery != self._discovery_config:
            for task in self._discovery:
                task.cancel()
            roles = {Role.DECODE: config.discovery, Role.PREFILL: config.discovery.prefill()}
            self._discovery = [
                self._tasks.start(discover(settings, partial(self._on_found, role)))
                for role, settings in roles.items()
            ]
        self._discovery_config = config.discovery
        self._update()

    def _on_found(self, role: Role, urls: frozenset[str]) -> None:
        self._found[role] = urls
        self._update()

    def _update(self) -> None:
        config, found = self._config.current, self._found
        decoders = [*config.workers, *sorted(found[Role.DECODE])]
        prefillers = [*config.prefill_workers, *sorted(found[Role.PREFILL])]
        wanted = dict.fromkeys(decoders, Role.DECODE) | dict.fromkeys(prefillers, Role.PREFILL)
        for url, worker in list(self._registry.workers.items()):
            if wanted.get(url) is not worker.role:
                self._health_checks.pop(url).cancel()
                self._registry.remove(url)
        for url, role in wanted.items():
            if url not in self._health_checks:
                parts = self._registry.add(url, role), self._registry, self._connections
                self._health_checks[url] = self._tasks.start(check_health(*parts))
                self._tasks.start(detect_stalls(*parts))
                self._tasks.start(follow_events(*parts))
