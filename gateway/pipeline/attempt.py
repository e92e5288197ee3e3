"""Sends a request to one worker, and relays its reply."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

import aiohttp
from aiohttp import web

from gateway.base.errors import ApiError
from gateway.config import Config
from gateway.protocols.events import EventStream
from gateway.request.prepared import Api, Job
from gateway.request.record import Outcome
from gateway.server.downstream import Downstream
from gateway.tenants.directory import given_key
from gateway.workers.connections import CONNECT_ERRORS, Connections, describe_failure
from gateway.workers.worker import Worker
from router import Lease

REQUEST_HEADERS = ("x-request-id", "x-session-id", "traceparent", "tracestate")
REPLY_HEADERS = ("content-type", "retry-after", "x-request-id")
_STRIDE_SHARE = 0.01


@dataclass(frozen=True, slots=True)
class Exchange:
    """One client request on its way through the gateway."""

    api: Api
    client: Downstream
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
    def __init__(self, exchange: Exchange, worker: Worker, lease: Lease, config: Config) -> None:
        self._exchange = exchange
        self._client = exchange.client
        self._outcome = exchange.outcome
        self._worker = worker
        self._lease = lease
        self._config = config
        self._deadline = asyncio.timeout(config.timeouts.first_byte_seconds)
        self._events = EventStream(exchange.api.dialect, hide_usage=exchange.job.hide_usage)
        self._relaying = False
        self._next_stride_at = 0.0

    async def run(self, connections: Connections, *, fresh: bool) -> web.StreamResponse:
        """Leaving by any way closes an unfinished reply's socket, which stops the generation."""
        url, body = self._worker.url + self._exchange.api.path, self._exchange.job.body
        headers = passed_headers(self._client.request.headers, self._config)
        if self._lease.data_parallel_rank is not None:
            headers["x-data-parallel-rank"] = str(self._lease.data_parallel_rank)
        try:
            async with self._deadline:
                self._worker.attempts.add(self._deadline)
                async with await connections.send(url, body, headers, fresh=fresh) as reply:
                    if reply.status == 200 and reply.content_type == "text/event-stream":
                        return await self._relay_stream(reply)
                    return await self._relay_whole(reply)
        except (aiohttp.ClientError, TimeoutError) as error:
            if self._relaying:
                return self._end_stream(describe_failure(error))
            sent = not isinstance(error, CONNECT_ERRORS)
            status = 504 if isinstance(error, TimeoutError) else 502
            raise WorkerFailedError(describe_failure(error), sent=sent, status=status) from None
        finally:
            self._worker.attempts.discard(self._deadline)

    async def _relay_whole(self, reply: aiohttp.ClientResponse) -> web.Response:
        body = await reply.read()
        response = web.Response(body=body, status=reply.status, headers=self._headers(reply))
        if _is_workers_fault(reply.status):
            raise WorkerFailedError(f"it answered {reply.status}", reply=response)
        self._outcome.status = reply.status
        if reply.status == 200:
            self._begin()
            reading = self._exchange.api.dialect.read(body)
            self._outcome.usage, self._outcome.response_id = reading.usage, reading.response_id
            # A worker whose engine hangs can still tokenize.
            self._worker.chunks += bool(reading.usage or self._outcome.count)
        return response

    async def _relay_stream(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        events = self._events
        while chunk := await reply.content.readany():
            whole = events.feed(chunk)
            if events.began and not self._deadline.expired():
                self._note_progress()
            if whole:
                if not self._relaying:
                    self._open(reply)
                if self._outcome.first_byte_at is None and events.began and not events.error_status:
                    self._begin()
                self._outcome.usage, self._outcome.response_id = events.usage, events.response_id
                self._outcome.events += whole.count(b"\n\n")
                if events.finished or events.error_status:
                    self._outcome.status = events.error_status or 200
                try:
                    await self._client.write(whole)
                except ConnectionError:
                    return self._client.stream
        if not self._relaying:
            raise WorkerFailedError("its stream ended before the first event")
        return self._end_stream("its stream ended early")

    def _note_progress(self) -> None:
        """The deadline moves in strides, since a new timer for each token is a cost of its own."""
        self._worker.chunks += 1
        if (now := time.monotonic()) >= self._next_stride_at:
            gap = self._config.timeouts.chunk_seconds
            self._next_stride_at = now + gap * _STRIDE_SHARE if gap else inf
            loop_now = asyncio.get_running_loop().time()
            self._deadline.reschedule(gap and loop_now + gap * (1 + _STRIDE_SHARE))

    def _open(self, reply: aiohttp.ClientResponse) -> None:
        """The client's headers wait for the first event: until then the request can move."""
        status = self._events.error_status
        if status and _is_workers_fault(status):
            raise WorkerFailedError(f"its stream opened with an error {status}")
        self._client.headers = self._headers(reply)
        self._relaying = True

    def _end_stream(self, cause: str) -> web.StreamResponse:
        """A stream that the worker did not finish must not look like an answer."""
        if self._events.finished or self._events.error_status or self._client.left:
            return self._client.stream
        raise ApiError(502, "worker_failed", f"The worker failed mid-reply: {cause}.")

    def _begin(self) -> None:
        self._outcome.first_byte_at = time.monotonic()
        self._lease.end_prefill(self._outcome.first_byte_at)

    def _headers(self, reply: aiohttp.ClientResponse) -> dict[str, str]:
        kept = {name: reply.headers[name] for name in REPLY_HEADERS if name in reply.headers}
        return kept | {"x-warmgate-worker": self._worker.url} | self._exchange.job.headers()


def passed_headers(given: Mapping[str, str], config: Config) -> dict[str, str]:
    """A tenant's key is for the gateway alone. Without tenants, a key is the workers'."""
    headers = {name: given[name] for name in REQUEST_HEADERS if name in given}
    if not config.has_tenants and (key := given_key(given)):
        headers["authorization"] = f"Bearer {key}"
    return {name: value for name, value in headers.items() if value.isascii()}


def _is_workers_fault(status: int) -> bool:
    """Busy or broken, so another worker may do better. Other refusals would only be repeated."""
    return status == 429 or status >= 500
