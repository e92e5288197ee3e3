"""A model has a limit on concurrent requests, and the rest queue fairly by tenant."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated, NamedTuple

from msgspec import Meta

from gateway.base.errors import ApiError
from gateway.config import Config
from gateway.tenants.tenant import Tenant

_HELD_PER_FREE_SLOT = 16
"""A tenant leaves a slot free for this many that it holds, since its requests may never end."""
_TenantQueue = dict[asyncio.Future[bool], Tenant]
"""A tenant's requests wait oldest first. A future says whether it got a slot."""


class Waiting(NamedTuple):
    """A tenant's requests that wait in one replica."""

    tenant: str
    priority: Annotated[int, Meta(ge=1)]
    requests: int
    since: float
    """The queue last moved at this wall-clock time, so queues with equal shares take turns."""


class SlotReport(NamedTuple):
    held: dict[str, int]
    waiting: list[Waiting]


class Admission:
    """Admission hands out a model's concurrency slots to tenants, in proportion to priority.

    Replicas count each other's slots, and leave a free one to whichever has the next in line.
    """

    def __init__(self, config: Config, worker_count: Callable[[], int]) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.unseen_factor = 1.0
        """The limit is divided by this, to leave room for the replicas that cannot be heard."""
        self._worker_count = worker_count
        self._admitted = 0
        """The count includes the replicas' requests."""
        self._slots_held: Counter[str] = Counter()
        self._queues: dict[str, _TenantQueue] = {}
        self._moved_at: dict[str, float] = {}
        self._replicas: dict[str, SlotReport] = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._limits, self._per_worker = config.limits, config.requests_per_worker
        self._has_tenants = config.has_tenants
        self.advance()

    @property
    def queued(self) -> int:
        return sum(map(len, self._queues.values()))

    @property
    def is_in_use(self) -> bool:
        return bool(self._slots_held or self._queues)

    def report(self) -> SlotReport:
        return SlotReport(self._slots_held, [self._waiting(name) for name in self._queues])

    def follow(self, replica: str, report: SlotReport | None) -> None:
        """Take a replica's report in place of its last."""
        if old := self._replicas.pop(replica, None):
            self._admitted -= sum(old.held.values())
        if report:
            self._replicas[replica] = report
            self._admitted += sum(report.held.values())
        self.advance()

    @asynccontextmanager
    async def slot(self, tenant: Tenant) -> AsyncIterator[None]:
        """Hold a concurrency slot, or raise a 429 if the queue is full or the wait is too long."""
        await self._acquire(tenant)
        try:
            yield
        finally:
            self._release(tenant)

    async def _acquire(self, tenant: Tenant) -> None:
        self.on_change()
        reports, name = self._replicas.values(), _key(tenant)
        ahead = sum(waiting.requests for report in reports for waiting in report.waiting)
        held = self._slots_held[name] + sum(report.held.get(name, 0) for report in reports)
        if not self._queues and self._has_free_slot(ahead, held):
            self._take_slot(tenant)
            return
        waiter: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(name, {})[waiter] = tenant
        self._moved_at.setdefault(name, time.time())
        self.advance()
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
                self._dequeue(name, waiter, admitted=False)
        if not waiter.result():
            message = "The workers are busy, and the gateway's queue is full or too slow."
            raise ApiError(429, "overloaded", message, retry_after_seconds=1)

    def _release(self, tenant: Tenant) -> None:
        self._admitted -= 1
        self._slots_held[_key(tenant)] -= 1
        if not self._slots_held[_key(tenant)]:
            del self._slots_held[_key(tenant)]
        self.on_change()
        self.advance()

    def advance(self) -> None:
        """Give each free slot to the tenant that holds the fewest for its priority."""
        if not (self._queues and self._has_free_slot()):
            return
        elsewhere = [w for report in self._replicas.values() for w in report.waiting]
        held = self._slots_held.copy()
        for report in self._replicas.values():
            held.update(report.held)

        def rank(waiting: Waiting) -> tuple[float, float]:
            return held[waiting.tenant] / waiting.priority, waiting.since

        left_to_others = 0
        while self._queues:
            own = min(map(self._waiting, self._queues), key=rank)
            first = min((own, *elsewhere), key=rank)
            if not self._has_free_slot(left_to_others, held[first.tenant]):
                return
            held[first.tenant] += 1
            if first is own:
                waiter, tenant = next(iter(self._queues[own.tenant].items()))
                self._take_slot(tenant)
                self._dequeue(_key(tenant), waiter, admitted=True)
                continue
            left_to_others += 1
            elsewhere.remove(first)
            if first.requests > 1:
                elsewhere.append(first._replace(requests=first.requests - 1, since=time.time()))

    def _waiting(self, name: str) -> Waiting:
        queue = self._queues[name]
        return Waiting(name, next(iter(queue.values())).priority, len(queue), self._moved_at[name])

    def _shed(self, arriving: Tenant) -> None:
        """Reject the longest queue's newest request, so one tenant cannot crowd out others."""
        name = max(self._queues, key=lambda name: (len(self._queues[name]), name == _key(arriving)))
        self._dequeue(name, next(reversed(self._queues[name])), admitted=False)

    def _dequeue(self, name: str, waiter: asyncio.Future[bool], *, admitted: bool) -> None:
        del self._queues[name][waiter]
        if not self._queues[name]:
            del self._queues[name], self._moved_at[name]
        elif admitted:
            self._moved_at[name] = time.time()
        waiter.set_result(admitted)
        self.on_change()

    def _take_slot(self, tenant: Tenant) -> None:
        self._admitted += 1
        self._slots_held[_key(tenant)] += 1

    def _has_free_slot(self, promised: int = 0, held_by_tenant: int = 0) -> bool:
        left_free = held_by_tenant // _HELD_PER_FREE_SLOT if self._has_tenants else 0
        taken = (self._admitted + promised + left_free) * self.unseen_factor
        per_worker = self._per_worker
        return taken < per_worker or taken < per_worker * self._worker_count()


def _key(tenant: Tenant) -> str:
    """A name from a header can hold bytes that are no text, which a report could not carry."""
    return ascii(tenant.name)
