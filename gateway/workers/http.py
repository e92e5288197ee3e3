"""The HTTP/1.1 client that carries relayed requests.

aiohttp wakes a task for each piece of a reply, which costs more than reading and writing it. This
client gives each piece to a function, straight from the socket's callback.
"""

import asyncio
import ssl
from collections.abc import Callable, Mapping
from functools import partial
from weakref import WeakValueDictionary

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from yarl import URL

# vLLM closes an idle connection after 5 s. Ours must expire first, or a request meets a dead one.
IDLE_SECONDS = 4
ONE_WRITE_BYTES = 2**20  # a larger body goes in pieces, so that it does not hold up the loop
MAX_HEAD_BYTES = 2**16
MAX_UNREAD_BYTES = 2**18

Consumer = Callable[[bytes], object]
"""A consumer takes the next piece of a body, and returns true to stop there for now."""


class TransportError(Exception):
    """The message quotes nothing that was sent or received."""

    def __init__(self, cause: str, *, sent: bool = True) -> None:
        super().__init__(cause)
        self.sent = sent


class _Idle(dict["Connection", asyncio.TimerHandle]):
    """Each idle connection to one worker has a timer that closes it."""


class Connection(asyncio.Protocol):
    """A connection carries one exchange at a time. Leaving its `with` block ends the exchange."""

    _transport: asyncio.Transport

    def __init__(self, idle: _Idle) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        """The names are in lower case."""
        self._idle = idle
        self._loop = asyncio.get_running_loop()
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = HttpResponseParser(self)
        self._consumer: Consumer | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._error: Exception | None = None
        self._unread_bytes = 0
        self._complete = self._reusable = self._writing_paused = False

    async def post(self, url: URL, headers: Mapping[str, str], body: bytes) -> None:
        """Send a request, and return once the reply's status and headers have arrived."""
        self.status, self.headers, self._complete, self._reusable = 0, {}, False, True
        self._unread_bytes = 0
        self._raise_if_broken()
        self._transport.writelines((_head(url, headers, len(body)), body[:ONE_WRITE_BYTES]))
        for start in range(ONE_WRITE_BYTES, len(body), ONE_WRITE_BYTES):
            while self._writing_paused and not self.status:
                await self._wait()
            if self.status:  # it has refused the request without reading it
                self._reusable = False
                break
            self._raise_if_broken()
            self._transport.write(body[start : start + ONE_WRITE_BYTES])
        del body
        while not self.status:
            await self._wait()

    async def consume(self, consumer: Consumer) -> bool:
        """Give the body to `consumer` as it arrives. Return true if that stopped before the end."""
        self._consumer = consumer
        try:
            self._resume_reading()
            self._deliver()
            while self._consumer is not None and not self._complete:
                await self._wait()
            return self._consumer is None
        finally:
            self._consumer = None

    async def read(self, enough_bytes: float) -> bytes:
        """Return the body, or only its start if that is longer than `enough_bytes`."""
        body = bytearray()

        def collect(piece: bytes) -> bool:
            body.extend(piece)
            return len(body) > enough_bytes

        await self.consume(collect)
        return bytes(body)

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        """Closing the socket of an unfinished reply stops its generation."""
        self._pieces.clear()
        if self._complete and self._reusable and not self._transport.get_write_buffer_size():
            self._resume_reading()
            self._idle[self] = self._loop.call_later(IDLE_SECONDS, self.close)
        else:
            self.close()
            # An error that was raised refers to the request, which refers to this object.
            self._error = TransportError("the connection is closed")

    def close(self, error: Exception | None = None) -> None:
        self._reusable = False
        self._error = self._error or error or TransportError("the connection broke")
        if expiry := self._idle.pop(self, None):
            expiry.cancel()
        self._transport.abort()
        self._wake()

    # The event loop calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.close(TransportError("its reply is not HTTP"))
        if self._consumer:
            try:
                self._deliver()
            except Exception as error:  # noqa: BLE001 (`consume` raises it in the request's task)
                self._complete = False
                self.close(error)
            return
        self._unread_bytes += len(data)
        if not self.status and self._unread_bytes > MAX_HEAD_BYTES:
            self.close(TransportError("its reply's headers are too long"))
        elif self._unread_bytes > MAX_UNREAD_BYTES and not self._error:
            self._transport.pause_reading()

    def connection_lost(self, error: Exception | None) -> None:
        if self.status and not error and not self._error:
            # A body whose length is not given ends with the connection.
            self._complete |= self.headers.keys().isdisjoint(
                ("content-length", "transfer-encoding")
            )
        self.close()
        del self._parser  # it refers to this object

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._wake()

    # The parser calls these, and `on_body`. An exception in one becomes an HttpParserError.

    def on_message_begin(self) -> None:
        if self.status:
            raise TransportError("it replied twice")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # trailers are dropped
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # others are followed by the reply
            self.status = status
            self._reusable &= self._parser.should_keep_alive()
            self._wake()

    def on_message_complete(self) -> None:
        if self.status:
            self._complete = True
            self._wake()

    def _deliver(self) -> None:
        if self._pieces and self._consumer:
            data = b"".join(self._pieces)
            self._pieces.clear()
            if self._consumer(data):
                self._consumer = None
                self._wake()

    def _resume_reading(self) -> None:
        if self._unread_bytes > MAX_UNREAD_BYTES and not self._error:
            self._transport.resume_reading()
        self._unread_bytes = 0

    def _raise_if_broken(self) -> None:
        if self._error or self._transport.is_closing():
            raise self._error or TransportError("the connection broke")

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Pool:
    """The pool keeps each worker's idle connections, and hands out the newest first."""

    def __init__(self) -> None:
        # An entry lasts as long as one of its connections, so workers that have left leave none.
        self._idle: WeakValueDictionary[object, _Idle] = WeakValueDictionary()

    async def connect(
        self, url: URL, tls: ssl.SSLContext, seconds: float | None, *, fresh: bool
    ) -> Connection:
        host, port, context = url.raw_host, url.port, tls if url.scheme == "https" else None
        idle = self._idle.setdefault((host, port, context), _Idle())
        if idle and not fresh:
            connection, expiry = idle.popitem()
            expiry.cancel()
            return connection
        try:
            async with asyncio.timeout(seconds):
                _, connection = await asyncio.get_running_loop().create_connection(
                    partial(Connection, idle), host or "", port or 0, ssl=context
                )
        except ssl.SSLError:
            raise TransportError("the TLS handshake failed", sent=False) from None
        except OSError:
            raise TransportError("cannot connect", sent=False) from None
        return connection

    def close(self) -> None:
        for connection in [connection for idle in self._idle.values() for connection in idle]:
            connection.close()


def _head(url: URL, headers: Mapping[str, str], body_bytes: int) -> bytes:
    lines = [
        f"POST {url.raw_path_qs} HTTP/1.1",
        f"host: {url.host_port_subcomponent}",
        f"content-length: {body_bytes}",
        *map(": ".join, headers.items()),
    ]
    if any("\r" in line or "\n" in line for line in lines):
        raise ValueError("a header holds a line break")
    return "\r\n".join([*lines, "", ""]).encode()
