"""A drain lets open requests finish when the gateway stops, and ends those that take too long."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from gateway.base.errors import ApiError


class Drain:
    def __init__(self) -> None:
        self.begun = False
        self.open: set[asyncio.Timeout] = set()

    @asynccontextmanager
    async def track(self) -> AsyncIterator[None]:
        """Count a request as open until the block ends. Expiring its deadline gives a 503."""
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self.open.add(deadline)
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            message = "The gateway is stopping."
            raise ApiError(503, "gateway_stopping", message, retry_after_seconds=1) from None
        finally:
            self.open.discard(deadline)

    async def close_connection(self, _: web.Request, response: web.StreamResponse) -> None:
        """During a drain, close each connection after its reply, so that its client moves on."""
        if self.begun:
            response.force_close()
            response.headers["Connection"] = "close"

    async def wait(self) -> None:
        while self.open:  # noqa: ASYNC110 (once in the gateway's life, and not worth an event)
            await asyncio.sleep(0.05)
