"""The pipeline's `ResponseSink`, on aiohttp."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from gateway.base.errors import ApiError
from gateway.protocols.protocol import ApiProtocol
from gateway.request.outcome import HttpReply
from gateway.server.connection import MAX_UNSENT_BYTES
from gateway.server.replies import response

STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class HttpSink:
    """A heartbeat can open the stream before any worker has answered. Errors are then events."""

    response: web.StreamResponse
    """The response exists once `finish` or `fail` has been called."""

    def __init__(self, request: web.Request, protocol: ApiProtocol) -> None:
        self.headers: Mapping[str, str] = {}
        self.model_headers: Mapping[str, str] = {}
        self._request = request
        self._protocol = protocol
        self._transport = request.transport
        self.is_open = self._chunked = self._has_events = False
        self._between_events = False
        self._last_events, self._last_sent_at = b"", time.monotonic()
        self._heartbeat: asyncio.Task[None] | None = None

    @property
    def disconnected(self) -> bool:
        return self._transport is None or self._transport.is_closing()

    def start_heartbeat(self, seconds: float) -> None:
        self._heartbeat = asyncio.create_task(self._send_heartbeats(seconds))

    def stop_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()

    async def open_body(self, status: int) -> None:
        self.stop_heartbeat()
        await self._open(status, self.headers)

    async def write(self, events: bytes) -> None:
        if not self.is_open:
            await self._open_stream()
        if self.send(events):
            await self.drain()

    def send(self, events: bytes) -> bool:
        """aiohttp writes only from a task, so the chunk is framed here."""
        transport = self._transport
        if transport is None or transport.is_closing():
            return True
        if events:  # an empty chunk would end the reply
            if self._has_events:
                self._between_events = events.endswith((b"\n\n", b"\n\r\n"))
            # A worker's comments do not put a heartbeat off, since some clients do not see them.
            if self._heartbeat and b"data:" in events:
                self._last_events, self._last_sent_at = events, time.monotonic()
            transport.write(b"%x\r\n%b\r\n" % (len(events), events) if self._chunked else events)
        return transport.get_write_buffer_size() > MAX_UNSENT_BYTES

    async def drain(self) -> None:
        if self.disconnected:
            raise ConnectionResetError
        await self._request.writer.drain()

    async def finish(self, reply: HttpReply | None) -> None:
        """Send the rest now, so that the client does not wait for the account phase."""
        self.stop_heartbeat()
        if reply and self.is_open:
            said = reply.body[:1000].decode(errors="replace")
            message = f"The worker answered {reply.status} in place of a stream: {said}"
            await self.fail(ApiError(reply.status, "worker_failed", message))
            return
        with suppress(ConnectionError):
            if reply:
                self.response = self._whole(reply)
                await self.response.prepare(self._request)
            elif not self.is_open:
                await self._open_stream()
            await self.response.write_eof()

    async def fail(self, error: ApiError) -> None:
        self.stop_heartbeat()
        if not self.is_open:
            self.response = self._whole(self._protocol.error_reply(error))
        elif self._between_events:
            with suppress(ConnectionError):
                await self.response.write(self._protocol.error_event(error))
        elif self._transport:  # inside a body or an event, only a broken connection can tell
            self._transport.abort()

    def _whole(self, reply: HttpReply) -> web.Response:
        whole = response(reply)
        whole.headers.update(self.model_headers)
        return whole

    async def _open_stream(self) -> None:
        self._has_events = self._between_events = True
        await self._open(200, {**STREAM_HEADERS, **self.headers})

    async def _open(self, status: int, headers: Mapping[str, str]) -> None:
        self.is_open = True
        self.response = web.StreamResponse(status=status, headers={**headers, **self.model_headers})
        await self.response.prepare(self._request)
        self._chunked = "transfer-encoding" in self.response.headers  # not for HTTP/1.0

    async def _send_heartbeats(self, seconds: float) -> None:
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(self._last_sent_at + seconds - time.monotonic())
                if time.monotonic() < self._last_sent_at + seconds:
                    continue
                self._last_sent_at = time.monotonic()
                if self._between_events or not self.is_open:
                    self.model_headers = {}  # a fallback may yet take the request over
                    headers = self._request.headers
                    await self.write(self._protocol.heartbeat(self._last_events, headers))
