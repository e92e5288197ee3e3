"""A port accepts connections, and counts each as waiting from its first moment."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web

from gateway.base.tasks import Tasks
from gateway.config import LiveConfig
from gateway.server.connection import ClientConnection
from gateway.server.waiting import WaitingConnections

_BACKLOG = 4096


class Ports:
    """The public port and the admin port share their limits."""

    def __init__(self, config: LiveConfig, tls: ssl.SSLContext | None, tasks: Tasks) -> None:
        self._config, self._tls, self._tasks = config, tls, tasks
        self._waiting = WaitingConnections(has_tls=tls is not None)

    async def listen(self, server: web.Server, port: int) -> asyncio.Server:
        make_request = server.request_factory

        def start_request(*parts: Any) -> web.BaseRequest:
            request = make_request(*parts)
            assert isinstance(request.protocol, ClientConnection)
            request.protocol.start_request(request)
            return request

        server.request_factory = start_request
        connect = partial(ClientConnection, server, self._config, self._waiting)
        handshake = partial(_Handover, partial(self._start_handshake, connect))
        accept: Callable[[], asyncio.Protocol] = handshake if self._tls else connect
        loop, host = asyncio.get_running_loop(), self._config.current.host
        return await loop.create_server(accept, host, port, backlog=_BACKLOG)

    def _start_handshake(
        self, connect: Callable[[], ClientConnection], client: socket.socket
    ) -> None:
        async def shake_hands() -> None:
            loop, seconds = asyncio.get_running_loop(), self._config.current.timeouts.client_seconds
            with suppress(OSError):
                await loop.connect_accepted_socket(
                    connect, client, ssl=self._tls, ssl_handshake_timeout=seconds
                )

        task = self._tasks.start(shake_hands())
        task.add_done_callback(lambda _: self._waiting.release(task.cancel))
        self._waiting.hold(task.cancel)


class _Handover(asyncio.Protocol):
    """It hands on the socket unread. A loop's own TLS server would hide it until the handshake."""

    def __init__(self, take: Callable[[socket.socket], None]) -> None:
        self._take = take

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        try:
            self._take(transport.get_extra_info("socket").dup())
        finally:
            transport.close()
