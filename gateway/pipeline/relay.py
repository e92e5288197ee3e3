"""The relay phase sends a request to one worker, and passes its reply on to the client."""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from math import inf

import aiohttp
from yarl import URL

from gateway.config import Timeouts
from gateway.pipeline.batching import Batching, batched_tokens, may_batch
from gateway.pipeline.client import ResponseSink
from gateway.pipeline.schedule import Placement
from gateway.protocols.events import EventStream
from gateway.protocols.large import MAX_HELD_BYTES, LargeReply
from gateway.protocols.protocol import ApiProtocol, ParsedEvent
from gateway.request.estimate import BYTES_PER_TOKEN
from gateway.request.outcome import Failure, HttpReply, RelayResult
from gateway.workers.aborts import has_aborted
from gateway.workers.connections import Connections, describe_failure
from gateway.workers.http import Connection, TransportError
from gateway.workers.worker import Role

REPLY_HEADERS = ("content-type", "retry-after", "x-request-id")
OPENING_SECONDS = 0.05
"""An opening event waits this long for a token, or for an abort, which can then be retried."""
_DEADLINE_PRECISION = 0.01
_REPLY_ID = re.compile(rb'"id": ?"([ !#-~]{1,300})"')
_REPLY_ID_WITHIN_BYTES = 1024
ABORTED = "it aborted the generation"
ENDED_EARLY = "its stream ended early"


class Relay:
    """A relay is one attempt. `result` says how far it came, even if `run` was cancelled."""

    def __init__(
        self,
        placement: Placement,
        protocol: ApiProtocol,
        sink: ResponseSink,
        timeouts: Timeouts,
        batching: Batching,
    ) -> None:
        self._placement = placement
        self._worker = placement.worker
        self._protocol = protocol
        self._sink = sink
        self._chunk_seconds = timeouts.chunk_seconds
        self._deadline = asyncio.timeout(timeouts.first_byte_seconds)
        self._extend_deadline_at = 0.0
        prepared = placement.prepared
        self._aborts_before = self._worker.scrape.aborts if protocol.hides_aborts else None
        self._stream = EventStream(
            protocol,
            hide_usage=prepared.hide_usage,
            amend=prepared.amend_reply,
            hold_last=self._aborts_before is not None,
        )
        self._stream_interval = 1
        if protocol.has_stream_interval and may_batch(prepared.fields):
            token_seconds = self._worker.token_seconds
            self._stream_interval = batching.stream_interval(token_seconds, time.monotonic())
        self._large: LargeReply | None = None
        self._large_status: int | None = None
        self._first_bytes = b""
        self._reply_id: str | None = None
        self._relaying = False
        self._first_token_at: float | None = None
        self._reply: HttpReply | None = None
        self._parsed_reply = ParsedEvent()
        self._failure: Failure | None = None

    async def run(self, connections: Connections, headers: Mapping[str, str]) -> None:
        """However this ends, an unfinished reply's socket closes, which stops the generation."""
        placement = self._placement
        url = URL(self._worker.url + self._protocol.path)
        headers = connections.headers({**headers, **placement.headers})
        try:
            async with self._deadline:
                self._worker.attempts.add(self._deadline)
                self._worker.unanswered.add(self._deadline)
                with await connections.connect(url, fresh=placement.fresh_connection) as reply:
                    await reply.post(url, headers, self._body())
                    content_type = reply.headers.get("content-type", "").lower()
                    is_stream = reply.status == 200 and content_type.startswith("text/event-stream")
                    relay = self._relay_stream if is_stream else self._relay_whole
                    with suppress(ConnectionError):  # the client has left
                        self._failure = await relay(reply, connections)
        except (TransportError, TimeoutError) as error:
            if self._relaying:
                self._failure = self._unfinished(describe_failure(error))
            elif isinstance(error, TransportError):
                # A paused vLLM fails to write its 503 into a Responses stream, and drops it.
                declined = self._stream.in_preamble and await self._is_alive(connections)
                self._failure = Failure(str(error), sent=error.sent, declined=declined)
            elif self._worker.scrape.asleep:
                self._failure = Failure("it is asleep", 503, declined=True)
            else:
                self._failure = Failure(describe_failure(error), 504)
        finally:
            self._worker.attempts.discard(self._deadline)
            self._worker.unanswered.discard(self._deadline)

    def result(self) -> RelayResult:
        lease, stream = self._placement.lease, self._stream
        seen = stream if self._relaying else self._parsed_reply
        usage = (self._large or seen).usage
        status = self._reply.status if self._reply else self._large_status or stream.status
        return RelayResult(
            worker=self._worker.url,
            predicted_cached_tokens=lease.predicted_cached_tokens,
            best_cached_tokens=lease.best_cached_tokens,
            status=None if self._failure else status,
            first_token_at=self._first_token_at,
            usage=usage,
            estimated_output_tokens=0 if usage and status == 200 else self._estimate_output(),
            hit_limit=status == 200 and self._hit_limit(),
            response_id=seen.response_id or stream.response_id,
            reply_id=self._reply_id,
            reply=self._reply,
            failure=self._failure,
            reason=lease.reason,
        )

    def _hit_limit(self) -> bool:
        if self._reply:
            return bool(self._protocol.limit_mark.search(self._reply.body))
        return (self._large or self._stream).hit_limit

    def _body(self) -> bytes:
        body = self._placement.prepared.encode()
        if self._stream_interval == 1:
            return body
        return b'%b,"stream_interval":%d}' % (body[: body.rindex(b"}")], self._stream_interval)

    def _estimate_output(self) -> int:
        """Estimate the output of a reply that has ended without its final usage."""
        if self._first_token_at is None:
            return 0
        events = self._stream.events
        sent = max(events, (self._large or self._stream).text_bytes // BYTES_PER_TOKEN)
        if self._failure or not self._worker.token_seconds:
            return sent
        fields = self._placement.prepared.fields
        steps = int((time.monotonic() - self._first_token_at) / self._worker.token_seconds)
        return max(sent, batched_tokens(fields, self._stream_interval, events, steps))

    async def _relay_whole(self, reply: Connection, connections: Connections) -> Failure | None:
        """Hold the reply, so that another worker can take over, unless it is too large for that."""
        may_pass_on = self._protocol.abort_mark and self._worker.role is not Role.PREFILL
        held_bytes = MAX_HELD_BYTES if may_pass_on else inf
        body = await reply.read(held_bytes)
        self._note_reply_id(body)
        if len(body) > held_bytes and _is_workers_fault(reply.status):
            return Failure(f"it answered {reply.status}", reply.status)
        if len(body) > held_bytes and not self._sink.is_open:
            return await self._relay_large(reply, body, connections)
        parsed = self._protocol.parse_event(body)
        if parsed.aborted or (parsed.usage and await self._was_aborted(connections)):
            return Failure(ABORTED)
        self._reply = HttpReply(reply.status, self._reply_headers(reply), body)
        if _is_workers_fault(reply.status):
            # A 503 in another form is a proxy's, and may mean that the worker died of the request.
            declined = reply.status == 503 and parsed.error_status is not None
            return Failure(f"it answered {reply.status}", reply.status, declined=declined)
        if reply.status == 200:
            self._note_first_token()
            self._parsed_reply = parsed
            # Only a generation shows progress: a worker whose engine hangs can still tokenize.
            self._worker.chunks += bool(parsed.usage or self._placement.prepared.count)
        return None

    async def _relay_large(
        self, reply: Connection, start: bytes, connections: Connections
    ) -> Failure | None:
        large, sink = LargeReply(self._protocol), self._sink

        def pass_on(piece: bytes) -> bool:
            self._note_progress()
            return sink.send(large.feed(piece)) or large.aborted

        if not large.feed(start):
            return Failure(ABORTED)
        self._large = large
        self._begin_relaying(reply, succeeded=reply.status == 200)
        await sink.open_body(reply.status)
        await sink.write(start)
        while await reply.consume(pass_on) and not large.aborted:
            await sink.drain()
        if large.aborted or await self._was_aborted(connections):
            return self._unfinished(ABORTED)
        self._large_status = reply.status
        return None

    async def _relay_stream(self, reply: Connection, connections: Connections) -> Failure | None:
        stream, sink = self._stream, self._sink
        if failure := await self._wait_for_output(reply):
            return failure
        self._begin_relaying(reply, succeeded=not stream.error_status)
        first_bytes, self._first_bytes = self._first_bytes, b""
        self._note_reply_id(first_bytes)
        await sink.write(first_bytes)
        while await reply.consume(self._pass_on) and not stream.aborted:
            await sink.drain()
        if stream.last_event:
            if await self._was_aborted(connections):
                return self._unfinished(ABORTED)
            await sink.write(stream.confirm())
        return self._unfinished(ABORTED if stream.aborted else ENDED_EARLY)

    def _begin_relaying(self, reply: Connection, *, succeeded: bool) -> None:
        """From here on the client has part of the reply, and no other worker can take over."""
        self._relaying = True
        self._worker.unanswered.discard(self._deadline)
        self._sink.headers = self._reply_headers(reply)
        self._note_progress()
        if succeeded:
            self._note_first_token()

    async def _was_aborted(self, connections: Connections) -> bool:
        return await has_aborted(self._worker, connections, self._aborts_before)

    async def _wait_for_output(self, reply: Connection) -> Failure | None:
        """Until the client has an event, another worker can take over."""
        stream = self._stream
        while not stream.began and not stream.aborted:
            if self._first_bytes:  # keep-alive comments, which a proxy on the way may need
                comments, self._first_bytes = self._first_bytes, b""
                self._sink.headers = self._reply_headers(reply)
                await self._sink.write(comments)
            if not await reply.consume(self._collect):
                return Failure("its stream ended before the first event")
        if not stream.events and not stream.aborted:
            with suppress(TimeoutError):
                async with asyncio.timeout(OPENING_SECONDS):
                    await reply.consume(self._collect)
        if stream.aborted:
            return Failure(ABORTED)
        if stream.error_status == 503:
            return Failure("its stream opened with an error 503", 503, declined=True)
        if stream.error_status and _is_workers_fault(stream.error_status):
            return Failure(f"its stream opened with an error {stream.error_status}")
        if not stream.events:
            self._first_bytes += stream.release()
        return None

    def _collect(self, chunk: bytes) -> bool:
        self._first_bytes += self._stream.feed(chunk)
        return True

    def _pass_on(self, chunk: bytes) -> bool:
        """This runs in the socket's callback, for every token. Return true to wake the task."""
        stream = self._stream
        events = stream.events
        backed_up = self._sink.send(stream.feed(chunk))
        if stream.events > events:
            self._note_progress()
        return backed_up or stream.aborted

    async def _is_alive(self, connections: Connections) -> bool:
        with suppress(aiohttp.ClientError, TimeoutError):
            await connections.probe(f"{self._worker.url}/health")
            return True
        return False

    def _unfinished(self, cause: str) -> Failure | None:
        """A reply that the worker did not finish must not look like an answer."""
        if self._stream.status or self._sink.disconnected:
            return None
        return Failure(cause, mid_reply=True)

    def _note_progress(self) -> None:
        """The deadline moves only now and then, since a new timer for each token is costly."""
        self._worker.chunks += 1
        if (now := time.monotonic()) >= self._extend_deadline_at and not self._deadline.expired():
            gap = self._chunk_seconds
            self._extend_deadline_at = now + gap * _DEADLINE_PRECISION if gap else inf
            loop_now = asyncio.get_running_loop().time()
            self._deadline.reschedule(gap and loop_now + gap * (1 + _DEADLINE_PRECISION))

    def _note_reply_id(self, start: bytes) -> None:
        if found := _REPLY_ID.search(start, 0, _REPLY_ID_WITHIN_BYTES):
            self._reply_id = found[1].decode()

    def _note_first_token(self) -> None:
        self._first_token_at = time.monotonic()
        self._placement.lease.end_prefill(self._first_token_at)

    def _reply_headers(self, reply: Connection) -> dict[str, str]:
        kept = {name: reply.headers[name] for name in REPLY_HEADERS if name in reply.headers}
        own = self._placement.prepared.reply_headers()
        return kept | {"x-warmgate-worker": self._worker.url} | own


def _is_workers_fault(status: int) -> bool:
    """Another worker may do better than a busy or broken one. It would repeat other refusals."""
    return status == 429 or status >= 500
