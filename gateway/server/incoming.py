"""The pipeline's `IncomingRequest`, on aiohttp, with the limits on the size of bodies."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from gateway.base.errors import ApiError, invalid
from gateway.config import Limits
from gateway.request.encoding import content_encoding, decompress, too_large
from gateway.server.drain import Drain


@dataclass(slots=True)
class BodyMemory:
    """The bodies of all open requests take this many bytes together."""

    open_bytes: int = 0


@dataclass(slots=True)
class HttpRequest:
    request: web.Request
    limits: Limits
    memory: BodyMemory
    drain: Drain
    _reserved_bytes: int = 0

    @property
    def headers(self) -> Mapping[str, str]:
        return self.request.headers

    @asynccontextmanager
    async def read(self) -> AsyncIterator[bytes]:
        try:
            async with self.drain.track():
                yield await read_body(self.request, self.limits.max_body_bytes, self._reserve)
        finally:
            self.memory.open_bytes -= self._reserved_bytes

    def _reserve(self, size: int) -> None:
        open_bytes = self.memory.open_bytes
        is_alone = open_bytes == self._reserved_bytes
        if not is_alone and open_bytes + size > self.limits.max_open_body_bytes:
            message = "The open requests are too large together (limits.max_open_body_bytes)."
            raise ApiError(429, "overloaded", message, retry_after_seconds=1)
        self._reserved_bytes += size
        self.memory.open_bytes += size


async def read_body(
    request: web.Request, max_bytes: int, reserve: Callable[[int], None] = lambda _: None
) -> bytes:
    encoding = content_encoding(request.headers.get("content-encoding", ""))
    sent = await _receive(request, max_bytes, reserve)
    if encoding is None:
        return sent
    plain = await asyncio.to_thread(decompress, sent, encoding, max_bytes)
    reserve(len(plain) - len(sent))
    return plain


async def _receive(request: web.Request, max_bytes: int, reserve: Callable[[int], None]) -> bytes:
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
        raise invalid("The body does not match its length.") from None
    raise too_large(max_bytes)
