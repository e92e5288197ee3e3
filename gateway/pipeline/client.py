"""The client's end of a request, as the pipeline sees it. `server` implements it on aiohttp."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from gateway.base.errors import ApiError
from gateway.request.outcome import HttpReply


class IncomingRequest(Protocol):
    @property
    def headers(self) -> Mapping[str, str]: ...

    def read(self, on_progress: Callable[[int], None]) -> AbstractAsyncContextManager[bytes]:
        """Read the body, telling its size so far. A drain waits until the block ends."""


class ResponseSink(Protocol):
    headers: Mapping[str, str]
    """A stream opens with these headers."""
    model_headers: Mapping[str, str]
    """These name the model, on any reply or error."""

    @property
    def disconnected(self) -> bool: ...

    @property
    def is_open(self) -> bool:
        """Whether the client has had a status and headers."""

    def start_heartbeat(self, seconds: float) -> None: ...

    async def open_body(self, status: int) -> None:
        """Begin an unstreamed reply with `headers`. Its body is then written as events are."""

    async def write(self, events: bytes) -> None:
        """Send events of a stream. This raises ConnectionError if the client has left."""

    def send(self, events: bytes) -> bool:
        """Add events to a stream that `write` has opened. Return true if `drain` is due."""

    async def drain(self) -> None:
        """Wait for a slow client. This raises ConnectionError if the client has left."""

    async def finish(self, reply: HttpReply | None) -> None:
        """Send a whole reply, or with None end the stream."""

    async def fail(self, error: ApiError) -> None: ...
