"""The client's end of one request."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aiohttp import web

from gateway.base.errors import ApiError
from gateway.protocols.dialect import Dialect
from gateway.server.replies import error_reply, json_reply

STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class _Stream(web.StreamResponse):
    _send_headers_immediately = False  # they leave with the first event, in one write


class Downstream:
    """A heartbeat can open the stream before any worker has answered. Errors are then events."""

    def __init__(self, request: web.Request, dialect: Dialect) -> None:
        self.request = request
        self.headers: Mapping[str, str] = {}
        """The gateway's own, as far as they are known."""
        self._stream: web.StreamResponse | None = None
        self._dialect = dialect
        self._writes = 0
        self._between_events = True
        self._heartbeat: asyncio.Task[None] | None = None

    @property
    def stream(self) -> web.StreamResponse:
        if self._stream is None:
            self._stream = _Stream(headers={**STREAM_HEADERS, **self.headers})
        return self._stream

    @property
    def left(self) -> bool:
        transport = self.request.transport
        return transport is None or transport.is_closing()

    def keep_alive(self, seconds: float | None) -> None:
        if seconds:
            self._heartbeat = asyncio.create_task(self._beat(seconds))

    async def write(self, events: bytes) -> None:
        if self._stream is None:
            await self.stream.prepare(self.request)
        self._writes += 1
        self._between_events = events.endswith((b"\n\n", b"\n\r\n"))
        await self.stream.write(events)

    async def finish(self, response: web.StreamResponse) -> web.StreamResponse:
        """Sends the rest of the reply now, so that the client does not wait for the accounting."""
        self.close()
        if self._stream is not None and response is not self._stream:
            said = getattr(response, "body", b"")[:1000].decode(errors="replace")
            message = f"The worker answered {response.status} in place of a stream: {said}"
            return await self.fail(ApiError(response.status, "worker_failed", message))
        with suppress(ConnectionError):
            await response.prepare(self.request)
            await response.write_eof()
        return response

    async def answer(self, text: str, request: Mapping[str, Any]) -> web.StreamResponse:
        """Replies as the assistant would."""
        answer = self._dialect.answer(text, request)
        if not request.get("stream"):
            return await self.finish(json_reply(answer.whole, headers=self.headers))
        with suppress(ConnectionError):
            await self.write(answer.stream)
        return await self.finish(self.stream)

    async def fail(self, error: ApiError) -> web.StreamResponse:
        self.close()
        if self._stream is None:
            return error_reply(error, self._dialect)
        with suppress(ConnectionError):
            await self.stream.write(self._dialect.error_event(error))
        return self.stream

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()

    async def _beat(self, seconds: float) -> None:
        with suppress(ConnectionError):
            while True:
                writes = self._writes
                await asyncio.sleep(seconds)
                if writes == self._writes and self._between_events:
                    await self.write(b": waiting\n\n")
