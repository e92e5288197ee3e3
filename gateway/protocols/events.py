"""Follows a stream of server-sent events on its way to the client."""

import re
from itertools import pairwise

from gateway.protocols.dialect import Dialect
from router import Usage

MAX_EVENT_BYTES = 16 * 2**20
_EVENT_END = re.compile(rb"\n\r?\n")


class EventStream:
    """Passes on whole events only, so that an error event can follow wherever the stream breaks.

    An event past the size limit is passed on in pieces, unread.
    """

    def __init__(self, dialect: Dialect, *, hide_usage: bool) -> None:
        self.usage: Usage | None = None
        self.error_status: int | None = None
        self.finished = False
        self.began = False
        """Whether the worker has run the prompt. Some APIs open a stream before that."""
        self.response_id: str | None = None
        self._dialect = dialect
        self._hide_usage = hide_usage
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Takes the worker's next bytes and returns the client's."""
        whole = self._take_whole(chunk)
        if whole and not self.began:
            preamble = self._dialect.preamble
            self.began = not preamble or not all(map(preamble.search, _events(whole)))
        if not (notable := self._dialect.notable.search(whole)):
            return whole
        plain = b"".join(whole[: notable.start()].rpartition(b"\n\n")[:2])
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
        """Notes what the event says, and returns whether the client gets it."""
        if not self._dialect.notable.search(event):
            return True
        lines = [line[5:].strip() for line in event.splitlines() if line.startswith(b"data:")]
        reading = self._dialect.read(b"\n".join(lines))
        self.usage = reading.usage or self.usage
        self.error_status = reading.error_status or self.error_status
        self.response_id = reading.response_id or self.response_id
        self.finished |= reading.last
        return not (reading.only_usage and self._hide_usage)


def _events(data: bytes) -> list[bytes]:
    ends = [0, *map(re.Match.end, _EVENT_END.finditer(data)), len(data)]
    return [data[start:end] for start, end in pairwise(ends) if start < end]
