"""Sends a request to one worker, and relays its reply."""

import asyncio
import time
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from gateway.api.events import EventStream
from gateway.api.job import Api, Job
from gateway.config import Timeouts
from gateway.errors import ApiError
from gateway.reporting.outcome import Outcome
from gateway.workers.connections import CONNECT_ERRORS, Connections, describe_failure
from gateway.workers.worker import Worker
from router import Lease

REQUEST_HEADERS = ("authorization", "x-request-id", "x-session-id", "traceparent", "tracestate")
REPLY_HEADERS = ("content-type", "retry-after", "x-request-id")
STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


@dataclass(frozen=True, slots=True)
class Exchange:
    """One client request on its way through the gateway."""

    api: Api
    request: web.Request
    job: Job
    outcome: Outcome


class WorkerFailedError(Exception):
    """The client has had nothing yet, so another worker may take over.

    `reply` is the worker's own refusal, for the client to have if none does.
    """

    def __init__(
        self, cause: str, *, sent: bool = True, status: int = 502, reply: web.Response | None = None
    ) -> None:
        super().__init__(cause)
        self.sent = sent
        self.status = reply.status if reply is not None else status
        self.reply = reply


class Attempt:
    def __init__(
        self, exchange: Exchange, worker: Worker, lease: Lease, timeouts: Timeouts
    ) -> None:
        self._exchange = exchange
        self._outcome = exchange.outcome
        self._worker = worker
        self._lease = lease
        self._timeouts = timeouts
        self._deadline = asyncio.timeout(timeouts.first_byte_seconds)
        self._events = EventStream(exchange.api.dialect, hide_usage=exchange.job.hide_usage)
        self._stream: web.StreamResponse | None = None

    async def run(self, connections: Connections, *, fresh: bool) -> web.StreamResponse:
        """Leaving by any way closes an unfinished reply's socket, which stops the generation."""
        exchange = self._exchange
        given = ((name, exchange.request.headers.get(name)) for name in REQUEST_HEADERS)
        headers = {name: value for name, value in given if value and value.isascii()}
        url = self._worker.url + exchange.api.path
        try:
            async with (
                self._deadline,
                await connections.send(url, exchange.job.body, headers, fresh=fresh) as reply,
            ):
                if reply.status == 200 and reply.content_type == "text/event-stream":
                    return await self._relay_stream(reply)
                return await self._relay_whole(reply)
        except (aiohttp.ClientError, TimeoutError) as error:
            if self._stream is not None:
                return await self._end_stream(self._stream, describe_failure(error))
            sent = not isinstance(error, CONNECT_ERRORS)
            status = 504 if isinstance(error, TimeoutError) else 502
            raise WorkerFailedError(describe_failure(error), sent=sent, status=status) from None

    async def _relay_whole(self, reply: aiohttp.ClientResponse) -> web.Response:
        body = await reply.read()
        response = web.Response(body=body, status=reply.status, headers=self._headers(reply))
        if _is_workers_fault(reply.status):
            raise WorkerFailedError(f"it answered {reply.status}", reply=response)
        self._outcome.status = reply.status
        if reply.status == 200:
            self._begin()
            self._outcome.usage = self._exchange.api.dialect.read(body).usage
        return response

    async def _relay_stream(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        events, loop, gap = self._events, asyncio.get_running_loop(), self._timeouts.chunk_seconds
        while chunk := await reply.content.readany():
            self._deadline.reschedule(gap and loop.time() + gap)
            if whole := events.feed(chunk):
                stream = self._stream if self._stream is not None else await self._open(reply)
                self._outcome.usage = events.usage
                if events.finished or events.error_status:
                    self._outcome.status = events.error_status or 200
                try:
                    await stream.write(whole)
                except ConnectionError:
                    return stream
        if self._stream is None:
            raise WorkerFailedError("its stream ended before the first event")
        return await self._end_stream(self._stream, "its stream ended early")

    async def _open(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        """The client's headers wait for the first event: until then the request can move."""
        headers = self._headers(reply) | STREAM_HEADERS
        status = self._events.error_status
        if status and _is_workers_fault(status):
            raise WorkerFailedError(f"its stream opened with an error {status}")
        if not status:
            self._begin()
        self._stream = web.StreamResponse(headers=headers)
        await self._stream.prepare(self._exchange.request)
        return self._stream

    async def _end_stream(self, stream: web.StreamResponse, cause: str) -> web.StreamResponse:
        """A stream that the worker did not finish must not look like an answer."""
        transport = self._exchange.request.transport
        client_left = transport is None or transport.is_closing()
        if not (self._events.finished or self._events.error_status or client_left):
            error = ApiError(502, "worker_failed", f"The worker failed mid-reply: {cause}.")
            self._outcome.status, self._outcome.error = error.status, error.code
            await stream.write(self._exchange.api.dialect.error_event(error))
        return stream

    def _begin(self) -> None:
        self._outcome.first_byte_at = time.monotonic()
        self._lease.begin(self._outcome.first_byte_at)

    def _headers(self, reply: aiohttp.ClientResponse) -> dict[str, str]:
        kept = {name: reply.headers[name] for name in REPLY_HEADERS if name in reply.headers}
        return kept | {"x-warmgate-worker": self._worker.url} | self._exchange.job.headers()


def _is_workers_fault(status: int) -> bool:
    """Busy or broken, so another worker may do better. Other refusals would only be repeated."""
    return status == 429 or status >= 500
