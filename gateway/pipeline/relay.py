"""The relay phase sends a request to one worker, and passes its reply on to the client."""

import asyncio
import time
from collections.abc import Mapping
from math import inf

import aiohttp

from gateway.config import Config, Timeouts
from gateway.pipeline.client import ResponseSink
from gateway.pipeline.schedule import Placement
from gateway.protocols.events import EventStream
from gateway.protocols.protocol import ApiProtocol, ParsedEvent
from gateway.request.record import Failure, HttpReply, RelayResult
from gateway.tenants.auth import given_key
from gateway.workers.connections import CONNECT_ERRORS, Connections, describe_failure

REQUEST_HEADERS = ("x-request-id", "x-session-id", "traceparent", "tracestate")
REPLY_HEADERS = ("content-type", "retry-after", "x-request-id")
_DEADLINE_PRECISION = 0.01


class Relay:
    """A relay is one attempt. `result` says how far it came, even if `run` was cancelled."""

    def __init__(
        self, placement: Placement, protocol: ApiProtocol, sink: ResponseSink, timeouts: Timeouts
    ) -> None:
        self._placement = placement
        self._worker = placement.worker
        self._protocol = protocol
        self._sink = sink
        self._chunk_seconds = timeouts.chunk_seconds
        self._deadline = asyncio.timeout(timeouts.first_byte_seconds)
        self._extend_deadline_at = 0.0
        self._stream = EventStream(protocol, hide_usage=placement.prepared.hide_usage)
        self._events = 0
        self._relaying = False
        self._first_token_at: float | None = None
        self._reply: HttpReply | None = None
        self._parsed_reply = ParsedEvent()
        self._failure: Failure | None = None

    async def run(self, connections: Connections, headers: Mapping[str, str]) -> None:
        """However this ends, an unfinished reply's socket closes, which stops the generation."""
        placement = self._placement
        url, body = self._worker.url + self._protocol.path, placement.prepared.encode()
        headers, fresh = {**headers, **placement.headers}, placement.fresh_connection
        try:
            async with self._deadline:
                self._worker.attempts.add(self._deadline)
                async with await connections.send(url, body, headers, fresh=fresh) as reply:
                    if reply.status == 200 and reply.content_type == "text/event-stream":
                        self._failure = await self._relay_stream(reply)
                    else:
                        self._failure = await self._read_whole(reply)
        except (aiohttp.ClientError, TimeoutError) as error:
            if self._relaying:
                self._failure = self._unfinished(describe_failure(error))
            else:
                status = 504 if isinstance(error, TimeoutError) else 502
                sent = not isinstance(error, CONNECT_ERRORS)
                self._failure = Failure(describe_failure(error), status, sent)
        finally:
            self._worker.attempts.discard(self._deadline)

    def result(self) -> RelayResult:
        lease, stream = self._placement.lease, self._stream
        seen = stream if self._relaying else self._parsed_reply
        status = self._reply.status if self._reply else stream.status
        return RelayResult(
            worker=self._worker.url,
            predicted_cached_tokens=lease.predicted_cached_tokens,
            best_cached_tokens=lease.best_cached_tokens,
            status=None if self._failure else status,
            first_token_at=self._first_token_at,
            usage=seen.usage,
            events=self._events,
            response_id=seen.response_id,
            reply=self._reply,
            failure=self._failure,
        )

    async def _read_whole(self, reply: aiohttp.ClientResponse) -> Failure | None:
        self._reply = HttpReply(reply.status, self._reply_headers(reply), await reply.read())
        if _is_workers_fault(reply.status):
            return Failure(f"it answered {reply.status}", reply.status)
        if reply.status == 200:
            self._note_first_token()
            self._parsed_reply = self._protocol.parse_event(self._reply.body)
            # Only a generation shows progress: a worker whose engine hangs can still tokenize.
            self._worker.chunks += bool(self._parsed_reply.usage or self._placement.prepared.count)
        return None

    async def _relay_stream(self, reply: aiohttp.ClientResponse) -> Failure | None:
        stream = self._stream
        while chunk := await reply.content.readany():
            events = stream.feed(chunk)
            if stream.began and not self._deadline.expired():
                self._note_progress()
            if not events:
                continue
            if not self._relaying:  # until the client has an event, another worker can take over
                if stream.error_status and _is_workers_fault(stream.error_status):
                    return Failure(f"its stream opened with an error {stream.error_status}")
                self._sink.headers = self._reply_headers(reply)
                self._relaying = True
            if self._first_token_at is None and stream.began and not stream.error_status:
                self._note_first_token()
            self._events += events.count(b"\n\n")
            try:
                await self._sink.write(events)
            except ConnectionError:
                return None
        if not self._relaying:
            return Failure("its stream ended before the first event")
        return self._unfinished("its stream ended early")

    def _unfinished(self, cause: str) -> Failure | None:
        """A stream that the worker did not finish must not look like an answer."""
        if self._stream.status or self._sink.disconnected:
            return None
        return Failure(cause, mid_reply=True)

    def _note_progress(self) -> None:
        """The deadline moves only now and then, since a new timer for each token is costly."""
        self._worker.chunks += 1
        if (now := time.monotonic()) >= self._extend_deadline_at:
            gap = self._chunk_seconds
            self._extend_deadline_at = now + gap * _DEADLINE_PRECISION if gap else inf
            loop_now = asyncio.get_running_loop().time()
            self._deadline.reschedule(gap and loop_now + gap * (1 + _DEADLINE_PRECISION))

    def _note_first_token(self) -> None:
        self._first_token_at = time.monotonic()
        self._placement.lease.end_prefill(self._first_token_at)

    def _reply_headers(self, reply: aiohttp.ClientResponse) -> dict[str, str]:
        kept = {name: reply.headers[name] for name in REPLY_HEADERS if name in reply.headers}
        own = self._placement.prepared.reply_headers()
        return kept | {"x-warmgate-worker": self._worker.url} | own


def forwarded_headers(given: Mapping[str, str], config: Config) -> dict[str, str]:
    """A tenant's key is for the gateway alone. Without tenants, a client's key is the workers'."""
    headers = {name: given[name] for name in REQUEST_HEADERS if name in given}
    if not config.has_tenants and (key := given_key(given)):
        headers["authorization"] = f"Bearer {key}"
    return {name: value for name, value in headers.items() if value.isascii()}


def _is_workers_fault(status: int) -> bool:
    """Another worker may do better than a busy or broken one. It would repeat other refusals."""
    return status == 429 or status >= 500
