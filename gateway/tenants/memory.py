"""The bodies of all open requests have one limit on memory, which tenants share."""

import asyncio
import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gateway.base.errors import ApiError
from gateway.config import LiveConfig

MEMORY_PER_BODY_BYTE = 3
"""`limits.max_open_body_bytes` allows this many times its value in memory."""
SHARE_OF_FREE = 2
"""A tenant may hold this many times what stays free, so there is always room for another."""
LARGE_BYTES = 16 * 2**20
"""A request that takes less is an agent's usual turn: 2.5 MB of text, or 100,000 JSON values."""
_LARGE_FAILED_BYTES = 4 * 2**20
_COLLECT_AFTER_BYTES = 64 * 2**20


class BodyMemory:
    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._held: Counter[str] = Counter()
        self._total_bytes = self._released_bytes = 0

    @property
    def is_scarce(self) -> bool:
        return self._total_bytes > self._limit_bytes / 4

    @contextmanager
    def reservation(self, tenant: str) -> Iterator["Reservation"]:
        reservation = Reservation(self, tenant)
        try:
            yield reservation
        except BaseException:
            if _LARGE_FAILED_BYTES < reservation.size_bytes <= LARGE_BYTES:
                self._collect_after(reservation.size_bytes)
            raise
        finally:
            reservation.resize(0)

    def take(self, tenant: str, more_bytes: int, own_bytes: int) -> None:
        """Raise a 429 if there is no room. A request that is the only one open always has room."""
        if self._total_bytes > own_bytes:
            free = self._limit_bytes - self._total_bytes - more_bytes
            if free < 0:
                raise _overloaded("The open requests are too large together")
            if tenant and self._held[tenant] + more_bytes > SHARE_OF_FREE * free:
                raise _overloaded("This tenant's open requests are over their share of memory")
        self.add(tenant, more_bytes)

    def add(self, tenant: str, more_bytes: int) -> None:
        self._total_bytes += more_bytes
        self._held[tenant] += more_bytes
        if not self._held[tenant]:
            del self._held[tenant]
        if -more_bytes > LARGE_BYTES:
            self._collect_after(-more_bytes)

    def _collect_after(self, released_bytes: int) -> None:
        # An exception's frames form a cycle that holds the body, and Python collects cycles by the
        # number of new objects, whatever their size.
        self._released_bytes += released_bytes
        if self._released_bytes > _COLLECT_AFTER_BYTES:
            self._released_bytes = 0
            asyncio.get_running_loop().call_soon(gc.collect)

    @property
    def _limit_bytes(self) -> int:
        return MEMORY_PER_BODY_BYTE * self._config.current.limits.max_open_body_bytes


@dataclass(slots=True)
class Reservation:
    """A reservation is the memory that one request is expected to take."""

    pool: BodyMemory
    tenant: str
    size_bytes: int = 0

    def grow(self, size_bytes: int) -> None:
        """Reserve at least this much in all, or raise a 429."""
        if size_bytes > self.size_bytes:
            self.pool.take(self.tenant, size_bytes - self.size_bytes, self.size_bytes)
            self.size_bytes = size_bytes

    def resize(self, size_bytes: int) -> None:
        """Record what the request is known to hold, which cannot be refused."""
        self.pool.add(self.tenant, size_bytes - self.size_bytes)
        self.size_bytes = size_bytes


def _overloaded(problem: str) -> ApiError:
    message = f"{problem} (limits.max_open_body_bytes)."
    return ApiError(429, "overloaded", message, retry_after_seconds=1)
