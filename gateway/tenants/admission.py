"""Bounds the requests that one model's workers have at a time, and shares them out fairly."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from gateway.base.errors import ApiError
from gateway.config import Config
from gateway.tenants.tenant import Tenant

_Line = dict[asyncio.Future[bool], Tenant]
"""One tenant's waiting requests, oldest first. Each learns whether it got a place."""


class Admission:
    def __init__(self, config: Config, workers: Callable[[], int]) -> None:
        self._workers = workers
        self._admitted = 0
        self._shares: Counter[str] = Counter()
        self._lines: dict[str, _Line] = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._limits, self._per_worker = config.limits, config.requests_per_worker
        self.advance()

    @property
    def queued(self) -> int:
        return sum(map(len, self._lines.values()))

    @asynccontextmanager
    async def place(self, tenant: Tenant) -> AsyncIterator[None]:
        """Waits for a place, or raises a 429."""
        await self._enter(tenant)
        try:
            yield
        finally:
            self._leave(tenant)

    async def _enter(self, tenant: Tenant) -> None:
        if not self._lines and self._has_room():
            self._seat(tenant)
            return
        ticket: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._lines[tenant.name] = line = self._lines.get(tenant.name, {})
        line[ticket] = tenant
        if self.queued > self._limits.max_queued_requests:
            self._shed(tenant)
        try:
            await asyncio.wait([ticket], timeout=self._limits.max_queue_seconds)
        except asyncio.CancelledError:
            if ticket.done() and ticket.result():
                self._leave(tenant)
            raise
        finally:
            if not ticket.done():
                self._answer(tenant.name, ticket, placed=False)
        if not ticket.result():
            message = "The workers are busy, and the gateway's queue is full or too slow."
            raise ApiError(429, "overloaded", message, retry_after_seconds=1)

    def _leave(self, tenant: Tenant) -> None:
        self._admitted -= 1
        self._shares[tenant.name] -= 1
        if not self._shares[tenant.name]:
            del self._shares[tenant.name]
        self.advance()

    def advance(self) -> None:
        """Each free place goes to the tenant that holds the fewest for its priority."""
        while self._lines and self._has_room():
            firsts = (next(iter(line.items())) for line in self._lines.values())
            ticket, tenant = min(firsts, key=lambda f: self._shares[f[1].name] / f[1].priority)
            self._seat(tenant)
            self._answer(tenant.name, ticket, placed=True)

    def _shed(self, newcomer: Tenant) -> None:
        """The longest line loses its last request, so that a flood cannot fill the queue."""
        name = max((newcomer.name, *self._lines), key=lambda name: len(self._lines[name]))
        self._answer(name, next(reversed(self._lines[name])), placed=False)

    def _answer(self, name: str, ticket: asyncio.Future[bool], *, placed: bool) -> None:
        # Put back last, so that tenants with equal shares take turns.
        line = self._lines.pop(name)
        del line[ticket]
        if line:
            self._lines[name] = line
        ticket.set_result(placed)

    def _seat(self, tenant: Tenant) -> None:
        self._admitted += 1
        self._shares[tenant.name] += 1

    def _has_room(self) -> bool:
        per_worker = self._per_worker
        return self._admitted < per_worker or self._admitted < per_worker * self._workers()
