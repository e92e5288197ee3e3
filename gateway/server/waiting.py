"""Connections that wait for their clients share one bound on memory."""

from collections import OrderedDict
from collections.abc import Callable

from gateway.base.log import log

MAX_BYTES = 256 * 2**20
PLAIN_BYTES, TLS_BYTES = 32 * 2**10, 128 * 2**10
"""What a connection counts as before it has sent any headers."""

Close = Callable[[], object]


class WaitingConnections:
    """These connections are idle, or have yet to send the whole of a handshake or a request.

    When there is no room, the one that has waited longest is closed, so a new one always gets in.
    Each is known by the function that closes it. All other connections have a whole request open,
    and the limits on requests bound them.
    """

    def __init__(self, has_tls: bool) -> None:
        self._connection_bytes = TLS_BYTES if has_tls else PLAIN_BYTES
        self._bytes_by_close: OrderedDict[Close, int] = OrderedDict()
        self._total_bytes = 0
        self._is_full = False

    def hold(self, close: Close, received_bytes: int = 0) -> None:
        """Add a connection, or change its size without changing its place."""
        # Headers are kept both as bytes and as text.
        size_bytes = self._connection_bytes + 2 * received_bytes
        self._total_bytes += size_bytes - self._bytes_by_close.get(close, 0)
        self._bytes_by_close[close] = size_bytes
        while self._total_bytes > MAX_BYTES:
            if not self._is_full:
                problem = "those that have waited longest for a request are being closed"
                log("too_many_connections", level="warning", problem=problem)
            self._is_full = True
            oldest = next(iter(self._bytes_by_close))
            self.release(oldest)
            oldest()

    def release(self, close: Close) -> None:
        self._total_bytes -= self._bytes_by_close.pop(close, 0)
        self._is_full &= self._total_bytes > MAX_BYTES / 2
