"""A stream of server-sent events on its way from a worker to the client."""

import re
from itertools import pairwise

from gateway.protocols.protocol import ApiProtocol
from router import Usage

MAX_EVENT_BYTES = 16 * 2**20
_EVENT_END = re.compile(rb"\n\r?\n")


class EventStream:
    """Only whole events pass, so that an error event can follow wherever the stream breaks.

    An event past the size limit is passed on in pieces, unread.
    """

    def __init__(self, protocol: ApiProtocol, *, hide_usage: bool) -> None:
        self.usage: Usage | None = None
        self.error_status: int | None = None
        self.finished = False
        self.began = False
        """Whether the worker has run the prompt. Some APIs open a stream before that."""
        self.response_id: str | None = None
        self._protocol = protocol
        self._hide_usage = hide_usage
        self._pending = bytearray()

    @property
    def status(self) -> int | None:
        """A stream has a status once it has ended, well or with an error."""
        return self.error_status or (200 if self.finished else None)

    def feed(self, chunk: bytes) -> bytes:
        """Take the worker's next bytes and return the client's."""
        whole = self._take_whole(chunk)
        if whole and not self.began:
            preamble = self._protocol.preamble
            self.began = not preamble or not all(map(preamble.search, _events(whole)))
        if not (match := self._protocol.event_filter.search(whole)):
            return whole
        plain = b"".join(whole[: match.start()].rpartition(b"\n\n")[:2])
        return plain + b"".join([e for e in _events(whole[len(plain) :]) if self._read(e)])

    def _take_whole(self, chunk: bytes) -> bytes:
        pending = self._pending
        if not pending and chunk.endswith(b"\n\n"):
            return chunk
        searched = max(0, len(pending) - 2)
        pending += chunk
        ends = [
            found + len(mark)
            for mark in (b"\n\n", b"\n\r\n")
            if (found := pending.rfind(mark, searched)) >= 0
        ]
        end = len(pending) if len(pending) > MAX_EVENT_BYTES else max(ends, default=0)
        whole = bytes(pending[:end])
        del pending[:end]
        return whole

    def _read(self, event: bytes) -> bool:
        """Note what the event says, and return whether the client gets it."""
        if not self._protocol.event_filter.search(event):
            return True
        lines = [line[5:].strip() for line in event.splitlines() if line.startswith(b"data:")]
        parsed = self._protocol.parse_event(b"\n".join(lines))
        self.usage = parsed.usage or self.usage
        self.error_status = parsed.error_status or self.error_status
        self.response_id = parsed.response_id or self.response_id
        self.finished |= parsed.last
        return not (parsed.only_usage and self._hide_usage)


def _events(data: bytes) -> list[bytes]:
    ends = [0, *map(re.Match.end, _EVENT_END.finditer(data)), len(data)]
    return [data[start:end] for start, end in pairwise(ends) if start < end]
