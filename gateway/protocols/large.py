"""An unstreamed reply that is too large to hold is read in pieces, on its way to the client."""

import re

from gateway.protocols.protocol import ApiProtocol
from router import Usage

MAX_HELD_BYTES = 2**20
_OVERLAP_BYTES = 4096
# Quotes are escaped inside a string, so generated text cannot match.
_USAGE = re.compile(rb'"usage": ?\{(?:[^{}]++|\{[^{}]*+\})*+\}')


class LargeReply:
    def __init__(self, protocol: ApiProtocol) -> None:
        self.usage: Usage | None = None
        self.aborted = self.hit_limit = False
        self.text_bytes = 0
        """The pieces so far have held this much generated text."""
        self._protocol = protocol
        self._tail = b""

    def feed(self, piece: bytes) -> bytes:
        """Take the worker's next bytes and return the client's, which end before an abort."""
        protocol, seen = self._protocol, self._tail + piece
        self._tail = seen[-_OVERLAP_BYTES:]
        # A reply may repeat its request's schemas, but the worker's own usage comes after them.
        if found := _USAGE.findall(seen):
            self.usage = protocol.parse_event(b"{%b}" % found[-1]).usage or self.usage
        self.aborted |= bool(protocol.abort_mark and protocol.abort_mark.search(seen))
        self.hit_limit |= bool(protocol.limit_mark.search(seen))
        self.text_bytes += protocol.text_bytes(piece)
        return b"" if self.aborted else piece
