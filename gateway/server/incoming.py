"""The pipeline's `IncomingRequest`, on aiohttp, with the limits on the size of bodies."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from aiohttp import web

from gateway.base.errors import ApiError, invalid
from gateway.config import Limits
from gateway.server.drain import Drain


class BodyMemoryLimiter:
    """The limiter bounds the bytes that the bodies of all open requests take together."""

    def __init__(self) -> None:
        self._open_bytes = 0

    @contextmanager
    def reservation(self, max_open_bytes: int) -> Iterator[Callable[[int], None]]:
        """Give one request a function that reserves more bytes, or raises a 429."""
        own_bytes = 0

        def reserve(size: int) -> None:
            nonlocal own_bytes
            others_bytes = self._open_bytes - own_bytes
            if others_bytes and self._open_bytes + size > max_open_bytes:
                message = "The open requests are too large together (limits.max_open_body_bytes)."
                raise ApiError(429, "overloaded", message, retry_after_seconds=1)
            own_bytes += size
            self._open_bytes += size

        try:
            yield reserve
        finally:
            self._open_bytes -= own_bytes


@dataclass(frozen=True, slots=True)
class HttpRequest:
    request: web.Request
    limits: Limits
    memory: BodyMemoryLimiter
    drain: Drain

    @property
    def headers(self) -> Mapping[str, str]:
        return self.request.headers

    @asynccontextmanager
    async def read(self) -> AsyncIterator[bytes]:
        with self.memory.reservation(self.limits.max_open_body_bytes) as reserve:
            async with self.drain.track():
                yield await read_body(self.request, self.limits.max_body_bytes, reserve)


async def read_body(
    request: web.Request, max_bytes: int, reserve: Callable[[int], None] = lambda _: None
) -> bytes:
    chunks: list[bytes] = []
    size = 0
    try:
        while max(size, request.content_length or 0) <= max_bytes:
            if not (chunk := await request.content.readany()):
                return b"".join(chunks)
            reserve(len(chunk))
            chunks.append(chunk)
            size += len(chunk)
    except web.RequestPayloadError:
        raise invalid("The body does not match its length or its Content-Encoding.") from None
    message = f"The body is larger than the limit of {max_bytes} bytes (limits.max_body_bytes)."
    raise ApiError(413, "body_too_large", message)
