"""The usage of a range of days, as `GET /usage` and `warmgate usage` give it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Self

from gateway.base.state_folder import state_folder
from gateway.config.valkey import ValkeyServer
from gateway.tenants.quota import month_of, next_month, today
from gateway.usage.sqlite import SqliteStore
from gateway.usage.store import Store

FIRST_YEAR, LAST_YEAR = 2000, 2100
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Days:
    """These are the UTC days from `first` to `last`, both included."""

    first: date
    last: date

    @classmethod
    def parse(cls, first: str | None, last: str | None) -> Self:
        """The range ends today, and begins with its last month, by default. Raise ValueError."""
        last_day = _day("to", last) if last else today()
        first_day = _day("from", first) if first else last_day.replace(day=1)
        if first_day > last_day:
            raise ValueError(f"from, {first_day}, is later than to, {last_day}")
        return cls(first_day, last_day)

    def periods(self) -> Iterator[str]:
        """Cover the range with whole months, and with days where those do not fit."""
        day = self.first
        while day <= self.last:
            is_whole_month = day.day == 1 and next_month(day) - _DAY <= self.last
            yield month_of(day) if is_whole_month else day.isoformat()
            day = next_month(day) if is_whole_month else day + _DAY


def open_store(server: ValkeyServer | None) -> Store:
    if not server:
        return SqliteStore(state_folder() / "usage.sqlite")
    from gateway.usage.valkey import ValkeyStore  # slow to import

    return ValkeyStore(server)


def report(store: Store, days: Days) -> dict[str, Any]:
    rows = [
        {"tenant": row.tenant, "key": row.key or None, "model": row.model, **charge.figures()}
        for row, charge in sorted(store.read(list(days.periods())).items())
    ]
    return {"from": days.first.isoformat(), "to": days.last.isoformat(), "rows": rows}


def _day(name: str, text: str) -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{name} must be a day such as 2026-03-14") from None
    if not FIRST_YEAR <= day.year <= LAST_YEAR:
        raise ValueError(f"{name} must be in the years {FIRST_YEAR} to {LAST_YEAR}")
    return day
