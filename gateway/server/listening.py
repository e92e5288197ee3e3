"""A port accepts connections, and counts each as waiting from its first moment."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from aiohttp import web

from gateway.base.tasks import Tasks
from gateway.config import LiveConfig
from gateway.server.connection import ClientConnection
from gateway.server.waiting import WaitingConnections

_BACKLOG = 4096
_TLS_BYTES = 16 * 2**10  # one record


@dataclass(frozen=True)
class Ports:
    """The public port and the admin port share their limits."""

    config: LiveConfig
    tls: ssl.SSLContext | None
    tasks: Tasks
    waiting: WaitingConnections = field(default_factory=WaitingConnections)

    async def listen(self, server: web.Server, port: int) -> asyncio.Server:
        make_request = server.request_factory

        def start_request(*parts: Any) -> web.BaseRequest:
            request = make_request(*parts)
            assert isinstance(request.protocol, ClientConnection)
            request.protocol.start_request(request)
            return request

        server.request_factory = start_request
        connect = partial(ClientConnection, server, self.config, self.waiting)
        handshake = partial(_Handover, partial(self._start_handshake, connect))
        accept: Callable[[], asyncio.Protocol] = handshake if self.tls else connect
        loop, host = asyncio.get_running_loop(), self.config.current.host
        return await loop.create_server(accept, host, port, backlog=_BACKLOG)

    def _start_handshake(
        self, connect: Callable[[], ClientConnection], client: socket.socket
    ) -> None:
        async def shake_hands() -> None:
            loop, seconds = asyncio.get_running_loop(), self.config.current.timeouts.client_seconds
            with suppress(OSError):
                await loop.connect_accepted_socket(
                    connect, client, ssl=self.tls, ssl_handshake_timeout=seconds
                )

        task = self.tasks.start(shake_hands())
        task.add_done_callback(lambda _: self.waiting.release(task.cancel))
        self.waiting.hold(task.cancel, _TLS_BYTES)


class _Handover(asyncio.Protocol):
    """It hands on the socket unread. A loop's own TLS server would hide it until the handshake."""

    def __init__(self, take: Callable[[socket.socket], None]) -> None:
        self._take = take

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        try:
            self._take(transport.get_extra_info("socket").dup())
        finally:
            transport.close()
