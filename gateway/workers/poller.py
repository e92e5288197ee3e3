"""With many streams open, their sockets are read together, on a timer.

Waking the process for each event, with cold CPU caches, costs more than relaying the event.
"""

import asyncio
import os
import selectors

POLL_SECONDS = 0.005
MIN_STREAMS = 32
"""Polling starts with this many streams, and stops with half as many."""
_READ_BYTES = 2**16


class Poller:
    """While a transport is polled it is paused, and the poller reads its socket in its place."""

    def __init__(self) -> None:
        self._streams: dict[asyncio.Transport, asyncio.Protocol] = {}
        self._polled: dict[asyncio.Transport, int] = {}
        self._selector = selectors.DefaultSelector()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, transport: asyncio.Transport, protocol: asyncio.Protocol) -> None:
        """Take on a stream whose data can wait. It must be discarded before it is closed."""
        # TLS needs the transport, and a write that fails would close the socket unannounced.
        if transport.get_extra_info("sslcontext") or transport.get_write_buffer_size():
            return
        self._streams[transport] = protocol
        if self._timer:
            self._start_polling(transport)
        elif len(self._streams) >= MIN_STREAMS:
            for each in self._streams:
                self._start_polling(each)
            self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)

    def discard(self, transport: asyncio.Transport) -> None:
        self._streams.pop(transport, None)
        self._stop_polling(transport)

    def close(self) -> None:
        self._stop()
        self._selector.close()

    def _poll(self) -> None:
        if len(self._streams) < MIN_STREAMS / 2:
            self._stop()
            return
        self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)
        for key, _ in self._selector.select(0):
            transport, protocol = key.data
            try:
                data = os.read(key.fd, _READ_BYTES)
            except BlockingIOError:
                continue
            except OSError:
                data = b""
            if data:
                protocol.data_received(data)
            else:  # the transport will find the end too
                self.discard(transport)

    def _stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        for transport in list(self._polled):
            self._stop_polling(transport)

    def _start_polling(self, transport: asyncio.Transport) -> None:
        if not transport.is_closing():
            transport.pause_reading()
            self._polled[transport] = number = transport.get_extra_info("socket").fileno()
            self._selector.register(
                number, selectors.EVENT_READ, (transport, self._streams[transport])
            )

    def _stop_polling(self, transport: asyncio.Transport) -> None:
        if (number := self._polled.pop(transport, None)) is not None:
            self._selector.unregister(number)
            if not transport.is_closing():
                transport.resume_reading()
