"""A stream of server-sent events on its way from a worker to the client."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

from gateway.protocols.protocol import ApiProtocol
from router import Usage

MAX_EVENT_BYTES = 16 * 2**20
_EVENT_END = re.compile(rb"\n\r?\n")


class EventStream:
    """Only whole events pass, so that an error event can follow wherever the stream breaks.

    The events that come before any output are held, so that another worker can still take over.
    Comments pass, but are not events. An event past the size limit is passed on in pieces, unread.
    """

    def __init__(
        self,
        protocol: ApiProtocol,
        *,
        hide_usage: bool,
        amend: Callable[[bytes], bytes] | None = None,
        hold_last: bool = False,
    ) -> None:
        """`amend` rewrites whole events. It sees at least those that are parsed."""
        self.events = 0
        """The client has been given this many events."""
        self.text_bytes = 0
        """The events have held this much generated text."""
        self.usage: Usage | None = None
        self.error_status: int | None = None
        self.finished = self.hit_limit = False
        self.aborted = False
        """Nothing passes from the event that reports an abort on, since it looks like an end."""
        self.began = False
        """Whether the worker has run the prompt. Some APIs open a stream before that."""
        self.response_id: str | None = None
        self.last_event = b""
        """With `hold_last`, the event that would end the stream waits here for `confirm`."""
        self._hold_last = hold_last
        self._protocol = protocol
        self._search = protocol.event_filter.search
        self._hide_usage = hide_usage
        self._amend = amend
        self._pending = bytearray()
        self._held = bytearray()

    @property
    def status(self) -> int | None:
        """A stream has a status once it has ended, well or with an error."""
        return self.error_status or (200 if self.finished else None)

    @property
    def in_preamble(self) -> bool:
        """Whether the worker has opened the stream, and its engine has not answered."""
        return bool(self._held) and not self.began

    def feed(self, chunk: bytes) -> bytes:
        """Take the worker's next bytes and return the client's. This runs for every token."""
        if self._pending or not chunk.endswith(b"\n\n"):
            chunk = self._take_whole(chunk)
        if match := self._search(chunk):
            plain = b"".join(chunk[: match.start()].rpartition(b"\n\n")[:2])
            chunk = plain + b"".join([e for e in _events(chunk[len(plain) :]) if self._read(e)])
            chunk = self._amend(chunk) if self._amend else chunk
        self.text_bytes += self._protocol.text_bytes(chunk)
        if not self.events:
            return self._hold(chunk)
        self.events += _count(chunk)
        return chunk

    def release(self, following: bytes = b"") -> bytes:
        """Return the events that were held, and hold no more."""
        released = b"".join((self._held, following))
        self._held.clear()
        self.events += max(1, _count(released))
        return released

    def confirm(self) -> bytes:
        """Return the last event, now that the generation is known to have finished."""
        last, self.last_event, self.finished = self.last_event, b"", True
        return self._amend(last) if self._amend else last

    def _hold(self, whole: bytes) -> bytes:
        preamble, opening = self._protocol.preamble, self._protocol.opening
        comments, start = [], 0
        for event in _events(whole):
            if len(self._held) + len(event) > MAX_EVENT_BYTES:
                break
            if not _count(event):
                comments.append(event)
            elif preamble and preamble.search(event):
                self._held += event
            elif opening and opening.search(event):
                self._held += event
                self.began = True
            else:
                break
            start += len(event)
        else:
            return b"".join(comments)
        self.began = True
        return b"".join((*comments, self.release(whole[start:])))

    def _take_whole(self, chunk: bytes) -> bytes:
        pending = self._pending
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
        if self.aborted or not self._search(event):
            return not self.aborted
        lines = [line[5:].strip() for line in event.splitlines() if line.startswith(b"data:")]
        parsed = self._protocol.parse_event(b"\n".join(lines))
        self.usage = parsed.usage or self.usage
        self.error_status = parsed.error_status or self.error_status
        self.response_id = parsed.response_id or self.response_id
        self.hit_limit |= bool(self._protocol.limit_mark.search(event))
        self.aborted = parsed.aborted
        if parsed.last and not parsed.aborted:
            if self._hold_last:
                self.last_event, self.began = event, True
                return False
            self.finished = True
        return not (parsed.aborted or (parsed.only_usage and self._hide_usage))


def _count(events: bytes) -> int:
    return events.count(b"\ndata:") + events.startswith(b"data:")


def _events(data: bytes) -> Iterator[bytes]:
    ends = chain([0], map(re.Match.end, _EVENT_END.finditer(data)), [len(data)])
    return (data[start:end] for start, end in pairwise(ends) if start < end)
