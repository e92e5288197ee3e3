"""The ledger sums charges in memory, and exchanges them with the store once a second."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date
from typing import Any

from gateway.base.log import log
from gateway.base.state_folder import state_folder
from gateway.base.tasks import Tasks
from gateway.config import LiveConfig
from gateway.request.charge import Charge, total
from gateway.tenants.auth import Authenticator
from gateway.tenants.quota import month_of, today
from gateway.tenants.tenant import Tenant
from gateway.usage.report import Days, open_store, report
from gateway.usage.spool import Spool
from gateway.usage.store import Batch, Row, StoreError, by_tenant

SYNC_SECONDS = 1


class Ledger:
    """A batch that was sent is sent again unchanged until the store confirms it.

    Later charges gather in the next batch, so an outage takes one row of memory for each day,
    key and model, however many requests there are.
    """

    def __init__(
        self, config: LiveConfig, tenants: Authenticator, replicas: Callable[[], int] = lambda: 1
    ) -> None:
        self.problem: str | None = None
        self.may_be_evicted = False
        self._config, self._meters, self._replicas = config, tenants.meters, replicas
        self._store = open_store(config.current.shared_state)
        self._writer = secrets.token_hex(8)
        self._spool = Spool(state_folder(), self._store, self._writer)
        self._tasks, self._syncing = Tasks(), asyncio.Lock()
        self._sent: Batch | None = None
        self._next_number = 1
        self._gathered: dict[tuple[date, Row], Charge] = {}
        self._stored: dict[str, dict[Row, Charge]] = {}
        """The current day's and month's totals by tenant, as they were last read."""
        self._is_spooled = False

    def add(self, tenant: Tenant, model: str, charge: Charge) -> None:
        day = today()
        key = day, Row(tenant.label, tenant.key_name, model)
        earlier = self._gathered.get(key)
        self._gathered[key] = total((earlier, charge)) if earlier else charge
        self._meters[tenant.label].add(day, charge.tokens)

    def by_tenant(self, period: str) -> dict[str, Charge]:
        """Return all replicas' totals for this day or this month, as far as they are known."""
        totals = {row.tenant: charge for row, charge in self._stored.get(period, {}).items()}
        for day, row, charge in self._unwritten_charges():
            if day.isoformat().startswith(period):
                totals[row.tenant] = total((totals.get(row.tenant, Charge()), charge))
        return totals

    async def report(self, days: Days) -> dict[str, Any]:
        """Raise StoreError rather than leave out what this replica could not write."""
        await asyncio.shield(self._tasks.start(self._sync()))
        if self.problem:
            raise StoreError(self.problem)
        return await asyncio.to_thread(report, self._store, days)

    async def start(self) -> None:
        """Read what the tenants have used, before their first request."""
        await self._sync()
        self._tasks.start(self._keep_in_step())

    async def close(self) -> None:
        async with self._syncing:
            await self._tasks.close()
        await self._sync()
        for day, row, charge in self._unwritten_charges():
            fields = {"day": day, **row._asdict(), **charge.figures()}
            log("usage_unwritten", level="error", kept_on_disk=self._is_spooled, **fields)
        self._spool.close()
        self._store.close()

    async def _keep_in_step(self) -> None:
        began_at = time.monotonic()
        while True:
            await asyncio.sleep(began_at + SYNC_SECONDS - time.monotonic())
            began_at = time.monotonic()
            await self._sync()

    async def _sync(self) -> None:
        if not self._config.current.has_tenants:
            return
        async with self._syncing:
            try:
                await self._write()
                await self._read()
            except StoreError as error:
                await self._note_outage(str(error))
            else:
                if self.problem:
                    log("usage_store_up")
                self.problem = None

    async def _write(self) -> None:
        if self._sent:
            await asyncio.to_thread(self._store.add, self._sent)
        self._sent = None
        if self._gathered:
            self._sent, self._gathered = self._next_batch(), {}
            self._next_number += 1
            await asyncio.to_thread(self._store.add, self._sent)
            self._sent = None

    async def _read(self) -> None:
        day = today()
        periods = day.isoformat(), month_of(day)

        def read() -> dict[str, dict[Row, Charge]]:
            self._spool.clear()
            self._spool.write_abandoned()
            if self.problem or self.may_be_evicted or not self._stored:
                self.may_be_evicted = self._store.may_evict()
            return {period: self._store.read([by_tenant(period)]) for period in periods}

        self._stored = await asyncio.to_thread(read)
        for meter in self._meters.values():
            meter.used_tokens.clear()
            meter.unseen_tokens = 0
        for period, totals in self._stored.items():
            for row, charge in totals.items():
                self._meters[row.tenant].used_tokens[period] = charge.tokens
        for day, row, charge in self._unwritten_charges():
            self._meters[row.tenant].add(day, charge.tokens)

    async def _note_outage(self, problem: str) -> None:
        if not self.problem:
            log("usage_store_down", level="error", problem=problem)
        self.problem = problem
        # Each replica keeps to its share of what was left, by assuming that all do alike.
        unwritten: Counter[str] = Counter()
        for day, row, charge in self._unwritten_charges():
            unwritten[row.tenant] += charge.tokens if day == today() else 0
        for tenant, tokens in unwritten.items():
            self._meters[tenant].unseen_tokens = tokens * (self._replicas() - 1)
        if batches := self._unwritten():
            self._is_spooled = await asyncio.to_thread(self._spool.save, batches)

    def _next_batch(self) -> Batch:
        return Batch(self._writer, self._next_number, list(self._gathered.items()))

    def _unwritten(self) -> list[Batch]:
        return [batch for batch in (self._sent, self._next_batch()) if batch and batch.charges]

    def _unwritten_charges(self) -> Iterator[tuple[date, Row, Charge]]:
        for batch in self._unwritten():
            for (day, row), charge in batch.charges:
                yield day, row, charge
