"""Stored usage, as the SQLite and Valkey backends both hold it.

A store has tables of totals. Each day and each month has one by tenant, key and model, so that a
long range needs few tables, and one by tenant alone, from which quotas are read every second.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from typing import NamedTuple, Protocol

from gateway.request.charge import Charge, total
from gateway.tenants.quota import month_of

FORMAT_VERSION = 1
"""The names of tables, keys and files include this, so that two releases can share a store."""


class StoreError(Exception):
    """The store cannot be used now. The message holds no password."""


class Row(NamedTuple):
    tenant: str
    key: str = ""
    model: str = ""


class Batch(NamedTuple):
    """A batch is charges that are written together. Each writer numbers its batches from 1."""

    writer: str
    number: int
    charges: list[tuple[tuple[date, Row], Charge]]

    def additions(self) -> Iterator[tuple[str, Row, Charge]]:
        """Yield what the batch adds to each row of each table."""
        added: dict[tuple[str, Row], list[Charge]] = defaultdict(list)
        for (day, row), charge in self.charges:
            for period in (day.isoformat(), month_of(day)):
                added[period, row].append(charge)
                added[by_tenant(period), Row(row.tenant)].append(charge)
        for (table, row), charges in added.items():
            yield table, row, charges[0] if len(charges) == 1 else total(charges)


def by_tenant(period: str) -> str:
    """Return the name of a period's table by tenant. Its full table is named as the period is."""
    return f"{period}:tenants"


class Store(Protocol):
    """A backend's methods block, are thread-safe, and raise StoreError."""

    address: str

    def add(self, batch: Batch) -> None:
        """Add all of a batch, or none. Skip it if its writer's batches have come this far."""

    def read(self, tables: Sequence[str]) -> dict[Row, Charge]:
        """Return each row's sum over the tables."""

    def may_evict(self) -> bool: ...

    def close(self) -> None: ...
