"""Keeps the fleet equal to the workers that the config lists and that discovery finds."""

import asyncio

from gateway.base.tasks import Tasks
from gateway.config import Config
from gateway.models.fleet import Fleet
from gateway.models.health import watch
from gateway.models.kv_events import follow_events
from gateway.models.stall import guard
from gateway.workers.connections import Connections
from gateway.workers.discovery.follow import discover


class Roster:
    def __init__(self, fleet: Fleet, connections: Connections, tasks: Tasks) -> None:
        self._fleet = fleet
        self._connections = connections
        self._tasks = tasks
        self._config = Config()
        self._found: frozenset[str] = frozenset()
        self._discovery: asyncio.Task[None] | None = None
        self._watches: dict[str, asyncio.Task[None]] = {}

    def configure(self, config: Config) -> None:
        if config.discovery != self._config.discovery:
            if self._discovery:
                self._discovery.cancel()
            self._discovery = self._tasks.start(discover(config.discovery, self._update))
        self._config = config
        self._update(self._found)

    def _update(self, found: frozenset[str]) -> None:
        self._found = found
        wanted = dict.fromkeys([*self._config.workers, *sorted(found)])
        for url in self._watches.keys() - wanted:
            self._watches.pop(url).cancel()
            self._fleet.remove(url)
        for url in wanted:
            if url not in self._watches:
                parts = (self._fleet.add(url), self._fleet, self._connections)
                self._watches[url] = self._tasks.start(watch(*parts))
                self._tasks.start(guard(*parts))
                self._tasks.start(follow_events(*parts))
