"""The pipeline's `IncomingRequest`, on aiohttp, with the limits on an upload's size and time."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

from aiohttp import web

from gateway.base.errors import ApiError, invalid
from gateway.config import Config
from gateway.request.encoding import too_large
from gateway.server.drain import Drain

_MIB = 2**20


@dataclass(slots=True)
class HttpRequest:
    request: web.Request
    config: Config
    drain: Drain

    @property
    def headers(self) -> Mapping[str, str]:
        return self.request.headers

    @asynccontextmanager
    async def read(self, on_progress: Callable[[int], None]) -> AsyncIterator[bytes]:
        max_bytes, seconds = self.config.limits.max_body_bytes, self.config.timeouts.client_seconds
        async with self.drain.track():
            yield await read_body(self.request, max_bytes, seconds, on_progress)


async def read_body(
    request: web.Request,
    max_bytes: int,
    seconds_per_mib: float = 60,
    on_progress: Callable[[int], None] = lambda _: None,
) -> bytes:
    """Return the body as it was sent, which may be compressed."""
    chunks: list[bytes] = []
    size, content = 0, request.content
    try:
        # Most bodies arrive with their headers, and need no timer.
        async with nullcontext() if content.is_eof() else asyncio.timeout(seconds_per_mib) as timer:
            while max(size, request.content_length or 0) <= max_bytes:
                if not (chunk := await content.readany()):
                    return b"".join(chunks)
                chunks.append(chunk)
                before, size = size, size + len(chunk)
                on_progress(size)
                if timer and size // _MIB > before // _MIB and not timer.expired():
                    timer.reschedule(asyncio.get_running_loop().time() + seconds_per_mib)
    except web.RequestPayloadError:
        raise invalid("The body does not match its length.") from None
    except TimeoutError:
        message = f"The body took over {seconds_per_mib:g} s for one MiB (timeouts.client_seconds)."
        raise ApiError(408, "upload_timeout", message) from None
    finally:
        chunks.clear()  # an error's traceback would keep them
    raise too_large(max_bytes)
