"""A client's connection, with the limits that hold before its request has a tenant."""

import asyncio
import socket
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import StreamReader, web
from aiohttp.http import RawRequestMessage
from aiohttp.streams import EMPTY_PAYLOAD

from gateway.config import LiveConfig
from gateway.server.waiting import WaitingConnections

MAX_HEAD_BYTES = 64 * 2**10
MAX_UNSENT_BYTES = 64 * 2**10
_SLICE_BYTES = 16 * 2**10
"""The parser does not say where in its input a request ends, so it gets this much at a time."""
_NO_ACCESS_LOG: dict[str, Any] = {"access_log": None}  # aiohttp's annotation leaves None out


class ClientConnection(web.RequestHandler):
    """This is aiohttp's connection, which by itself limits neither a head's size nor its time."""

    def __init__(self, server: web.Server, config: LiveConfig, waiting: WaitingConnections) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(server, loop=loop, auto_decompress=False, **_NO_ACCESS_LOG)
        self._config, self._waiting = config, waiting
        self._parsed_body: StreamReader = EMPTY_PAYLOAD
        self._open_body: StreamReader | None = None
        """The open request has this body. It is the one being parsed, unless more are queued."""
        self._head_bytes = self._held_bytes = 0
        self._stated_bytes = 0
        """The body that is being parsed has this length, if its head states one."""
        self._head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        with suppress(OSError, ValueError):  # the client has left
            # Else the kernel takes megabytes for a client that does not read.
            if own := transport.get_extra_info("socket"):
                own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES)
        self._wait()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._waiting.release(self._abort)
        self._end_head()

    def data_received(self, data: bytes) -> None:
        start = 0
        while start < (len(data) or 1):  # aiohttp passes no bytes to go on after a pause
            body = self._parsed_body
            due_bytes = 0 if body.is_eof() else self._stated_bytes - body.total_bytes
            end = start + max(_SLICE_BYTES, due_bytes)
            self._parse(data[start:end])
            start = end
        if self._head_bytes and not self._head_timer and self.transport:
            seconds = self._config.current.timeouts.client_seconds
            self._head_timer = self._loop.call_later(seconds, self._time_out, seconds)

    def start_request(self, request: web.BaseRequest) -> None:
        self._open_body = request.content
        if not self._messages:
            self._parsed_body = request.content
            fields = sum(len(name) + len(value) for name, value in request.raw_headers)
            self._held_bytes = fields + len(request.raw_path) + self._head_bytes
            self._waiting.release(self._abort)
            self._wait()
            request.content.on_eof(self._stop_waiting)

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: Any
    ) -> tuple[web.StreamResponse, bool]:
        resp, reset = await super().finish_response(request, resp, start_time)
        if isinstance(resp, web.Response):
            resp.body = None  # aiohttp keeps the last reply until the next request
        self._open_body = None
        self._wait()
        return resp, reset

    def _parse(self, data: bytes) -> None:
        is_head, queued = self._parsed_body.is_eof(), len(self._messages)
        # The open request's body counts towards its tenant's memory.
        if data and (is_head or self._parsed_body is not self._open_body):
            self._held_bytes += len(data)
            self._wait()
        super().data_received(data)
        if len(self._messages) > queued:
            head, self._parsed_body = self._messages[-1]
            self._end_head()
            self._read_stated_length(head)
        elif is_head:
            self._head_bytes += len(data)
            if self._head_bytes >= MAX_HEAD_BYTES:
                message = f"The headers are over the limit of {MAX_HEAD_BYTES} bytes."
                self._refuse(431, "headers_too_large", message)

    def _read_stated_length(self, head: object) -> None:
        """For a malformed request the parser queues an error in place of a head."""
        stated = head.headers.get("content-length", 0) if isinstance(head, RawRequestMessage) else 0
        try:
            self._stated_bytes = int(stated)
        except ValueError:  # the parser allows any number of leading zeros
            self._refuse(400, "invalid_request", "Content-Length has too many digits.")

    def _wait(self) -> None:
        if self.transport:
            self._waiting.hold(self._abort, self._held_bytes)

    def _stop_waiting(self) -> None:
        if self._open_body:
            self._waiting.release(self._abort)

    def _end_head(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_bytes, self._head_timer = 0, None

    def _time_out(self, seconds: float) -> None:
        self._head_timer = None
        if not self._open_body:
            message = f"The headers took over {seconds:g} s (timeouts.client_seconds)."
            self._refuse(408, "upload_timeout", message)

    def _refuse(self, status: int, code: str, message: str) -> None:
        """Answer and close. There is no request yet, through which aiohttp could answer."""
        if self.transport and not self._open_body:
            error = {"message": message, "type": "invalid_request_error", "code": code}
            body = msgspec.json.encode({"error": error | {"param": None}})
            head = (
                f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\n"
                f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
        self._abort()

    def _abort(self) -> None:
        if self.transport:
            self.transport.abort()
        self.force_close()
