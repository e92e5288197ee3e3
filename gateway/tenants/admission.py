"""A model has a limit on concurrent requests, and the rest queue fairly by tenant."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from gateway.base.errors import ApiError
from gateway.config import Config
from gateway.tenants.tenant import Tenant

_TenantQueue = dict[asyncio.Future[bool], Tenant]
"""A tenant's requests wait oldest first. A future says whether it got a slot."""


class Admission:
    """Admission hands out a model's concurrency slots to tenants, in proportion to priority."""

    def __init__(self, config: Config, worker_count: Callable[[], int]) -> None:
        self._worker_count = worker_count
        self._admitted = 0
        self._slots_held: Counter[str] = Counter()
        self._queues: dict[str, _TenantQueue] = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._limits, self._per_worker = config.limits, config.requests_per_worker
        self.advance()

    @property
    def queued(self) -> int:
        return sum(map(len, self._queues.values()))

    @asynccontextmanager
    async def slot(self, tenant: Tenant) -> AsyncIterator[None]:
        """Hold a concurrency slot, or raise a 429 if the queue is full or the wait is too long."""
        await self._acquire(tenant)
        try:
            yield
        finally:
            self._release(tenant)

    async def _acquire(self, tenant: Tenant) -> None:
        if not self._queues and self._has_free_slot():
            self._take_slot(tenant)
            return
        waiter: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(tenant.name, {})[waiter] = tenant
        if self.queued > self._limits.max_queued_requests:
            self._shed(tenant)
        try:
            await asyncio.wait([waiter], timeout=self._limits.max_queue_seconds)
        except asyncio.CancelledError:
            if waiter.done() and waiter.result():
                self._release(tenant)
            raise
        finally:
            if not waiter.done():
                self._dequeue(tenant.name, waiter, admitted=False)
        if not waiter.result():
            message = "The workers are busy, and the gateway's queue is full or too slow."
            raise ApiError(429, "overloaded", message, retry_after_seconds=1)

    def _release(self, tenant: Tenant) -> None:
        self._admitted -= 1
        self._slots_held[tenant.name] -= 1
        if not self._slots_held[tenant.name]:
            del self._slots_held[tenant.name]
        self.advance()

    def advance(self) -> None:
        """Give each free slot to the tenant that holds the fewest for its priority."""
        while self._queues and self._has_free_slot():
            oldest = (next(iter(queue.items())) for queue in self._queues.values())
            waiter, tenant = min(oldest, key=lambda f: self._slots_held[f[1].name] / f[1].priority)
            self._take_slot(tenant)
            self._dequeue(tenant.name, waiter, admitted=True)

    def _shed(self, arriving: Tenant) -> None:
        """Reject the longest queue's newest request, so one tenant cannot crowd out others."""
        name = max((arriving.name, *self._queues), key=lambda name: len(self._queues[name]))
        self._dequeue(name, next(reversed(self._queues[name])), admitted=False)

    def _dequeue(self, name: str, waiter: asyncio.Future[bool], *, admitted: bool) -> None:
        # The tenant moves to the end, so that tenants with equal shares take turns.
        queue = self._queues.pop(name)
        del queue[waiter]
        if queue:
            self._queues[name] = queue
        waiter.set_result(admitted)

    def _take_slot(self, tenant: Tenant) -> None:
        self._admitted += 1
        self._slots_held[tenant.name] += 1

    def _has_free_slot(self) -> bool:
        per_worker = self._per_worker
        return self._admitted < per_worker or self._admitted < per_worker * self._worker_count()
