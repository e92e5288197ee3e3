"""Bounds the memory that the bodies of open requests take together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gateway.base.errors import ApiError


class Intake:
    def __init__(self) -> None:
        self._open_bytes = 0

    @contextmanager
    def room(self, max_open_bytes: int) -> Iterator[Callable[[int], None]]:
        """For one request. Gives a function that takes room for more bytes, or raises a 429."""
        own_bytes = 0

        def take(size: int) -> None:
            nonlocal own_bytes
            others_bytes = self._open_bytes - own_bytes
            if others_bytes and self._open_bytes + size > max_open_bytes:
                message = "The open requests are too large together (limits.max_open_body_bytes)."
                raise ApiError(429, "overloaded", message, retry_after_seconds=1)
            own_bytes += size
            self._open_bytes += size

        try:
            yield take
        finally:
            self._open_bytes -= own_bytes
