"""A quota limits a tenant's tokens in a UTC day or month."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from gateway.base.errors import ApiError


def today() -> date:
    return datetime.fromtimestamp(time.time(), UTC).date()


def month_of(day: date) -> str:
    return day.isoformat()[:7]


def next_month(day: date) -> date:
    """Return the first day of the following month."""
    return (day.replace(day=1) + timedelta(days=31)).replace(day=1)


@dataclass(slots=True)
class Meter:
    """A meter holds a tenant's tokens so far. The ledger keeps it in step with the store."""

    used_tokens: Counter[str] = field(default_factory=Counter)
    """By period, such as `2026-03-14` and `2026-03`."""
    open_tokens: int = 0
    """This replica's open requests have been charged this much in advance."""
    unseen_tokens: int = 0
    """The other replicas are assumed to have used this much since the store stopped answering."""

    def add(self, day: date, tokens: int) -> None:
        self.used_tokens[day.isoformat()] += tokens
        self.used_tokens[month_of(day)] += tokens


@dataclass(frozen=True, slots=True)
class Quota:
    period: Literal["day", "month"]
    limit_tokens: int
    meter: Meter = field(compare=False)

    def used_tokens(self) -> int:
        day = today()
        return self.meter.used_tokens[day.isoformat() if self.period == "day" else month_of(day)]

    def remaining_tokens(self) -> int:
        held_tokens = self.meter.open_tokens + self.meter.unseen_tokens
        return max(0, self.limit_tokens - self.used_tokens() - held_tokens)

    def renews_at(self) -> datetime:
        day = today() + timedelta(days=1) if self.period == "day" else next_month(today())
        return datetime(day.year, day.month, day.day, tzinfo=UTC)

    def renews_in_seconds(self) -> int:
        return math.ceil(self.renews_at().timestamp() - time.time())

    def check(self) -> None:
        if self.remaining_tokens():
            return
        quota = f"quota of {self.limit_tokens} tokens a {self.period} (tokens_per_{self.period})"
        if self.used_tokens() < self.limit_tokens:
            message = f"Requests that are not yet settled hold the rest of this tenant's {quota}."
            raise ApiError(429, "rate_limit_exceeded", message, retry_after_seconds=1)
        message = (
            f"This tenant has used its {quota}. It renews at {self.renews_at():%Y-%m-%d %H:%M} UTC."
        )
        seconds = self.renews_in_seconds()
        raise ApiError(
            429, "insufficient_quota", message, retry_after_seconds=seconds, forbids_retry=True
        )
