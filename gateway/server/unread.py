"""A client that has stopped reading its reply is disconnected, and so counts as having left."""

import asyncio
import time

from aiohttp import web

from gateway.base.log import log
from gateway.config import LiveConfig

CHECKS_PER_TIMEOUT = 10
MAX_PAUSE_SECONDS = 1


async def drop_stalled_readers(server: web.Server, config: LiveConfig) -> None:
    """One task looks at every connection, so that no write needs a timer."""
    unsent: dict[asyncio.Transport, tuple[int, float]] = {}  # bytes, and since when
    while True:
        timeouts = config.current.timeouts
        # The relay waits for a slow client, and must not be the first to run out of time.
        seconds = min(timeouts.client_seconds, (timeouts.chunk_seconds or float("inf")) / 2)
        await asyncio.sleep(min(MAX_PAUSE_SECONDS, seconds / CHECKS_PER_TIMEOUT))
        now, before, unsent = time.monotonic(), unsent, {}
        # A connection that aiohttp has closed stays open until its last bytes are sent.
        for transport in {*before, *(c.transport for c in server.connections if c.transport)}:
            if not (size := transport.get_write_buffer_size()):
                continue
            last_size, since = before.get(transport, (0, now))
            if size != last_size or now - since < seconds:
                unsent[transport] = size, since if size == last_size else now
            else:
                log("client_dropped", level="warning", problem="it does not read its reply")
                transport.abort()
