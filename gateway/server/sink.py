"""The pipeline's `ResponseSink`, on aiohttp."""

import asyncio
import socket
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from gateway.base.errors import ApiError
from gateway.protocols.protocol import ApiProtocol
from gateway.request.record import HttpReply
from gateway.server.replies import response

STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
MAX_UNSENT_BYTES = 2**16


class HttpSink:
    """A heartbeat can open the stream before any worker has answered. Errors are then events."""

    response: web.StreamResponse
    """The response exists once `finish` or `fail` has been called."""

    def __init__(self, request: web.Request, protocol: ApiProtocol) -> None:
        self.headers: Mapping[str, str] = {}
        self._request = request
        self._protocol = protocol
        self._transport = request.transport
        self._streaming = self._chunked = False
        self._writes = 0
        self._between_events = True
        self._heartbeat: asyncio.Task[None] | None = None

    @property
    def disconnected(self) -> bool:
        return self._transport is None or self._transport.is_closing()

    def start_heartbeat(self, seconds: float) -> None:
        self._heartbeat = asyncio.create_task(self._send_heartbeats(seconds))

    def stop_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()

    async def write(self, events: bytes) -> None:
        if not self._streaming:
            await self._open_stream()
        if self.send(events):
            await self.drain()

    def send(self, events: bytes) -> bool:
        """aiohttp writes only from a task, so the chunk is framed here."""
        transport = self._transport
        if transport is None or transport.is_closing():
            return True
        if events:  # an empty chunk would end the reply
            self._writes += 1
            self._between_events = events.endswith((b"\n\n", b"\n\r\n"))
            transport.write(b"%x\r\n%b\r\n" % (len(events), events) if self._chunked else events)
        return transport.get_write_buffer_size() > MAX_UNSENT_BYTES

    async def drain(self) -> None:
        if self.disconnected:
            raise ConnectionResetError
        await self._request.writer.drain()

    async def finish(self, reply: HttpReply | None) -> None:
        """Send the rest now, so that the client does not wait for the account phase."""
        self.stop_heartbeat()
        if reply and self._streaming:
            said = reply.body[:1000].decode(errors="replace")
            message = f"The worker answered {reply.status} in place of a stream: {said}"
            await self.fail(ApiError(reply.status, "worker_failed", message))
            return
        with suppress(ConnectionError):
            if reply:
                self.response = response(reply)
                await self.response.prepare(self._request)
            elif not self._streaming:
                await self._open_stream()
            await self.response.write_eof()

    async def fail(self, error: ApiError) -> None:
        self.stop_heartbeat()
        if not self._streaming:
            self.response = response(self._protocol.error_reply(error))
            return
        with suppress(ConnectionError):
            await self.response.write(self._protocol.error_event(error))

    async def _open_stream(self) -> None:
        self._streaming = True
        with suppress(OSError, ValueError):  # the client has left
            # Else the kernel takes megabytes for a client that does not read.
            if connection := self._request.get_extra_info("socket"):
                connection.setsockopt(
                    socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES
                )
        self.response = web.StreamResponse(headers={**STREAM_HEADERS, **self.headers})
        await self.response.prepare(self._request)
        self._chunked = "transfer-encoding" in self.response.headers  # not for HTTP/1.0

    async def _send_heartbeats(self, seconds: float) -> None:
        with suppress(ConnectionError):
            while True:
                writes = self._writes
                await asyncio.sleep(seconds)
                if writes == self._writes and self._between_events:
                    await self.write(b": waiting\n\n")
