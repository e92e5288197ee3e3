"""The handler takes a request through its five phases: parse, prepare, schedule, relay, account."""

import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from gateway.base.errors import ApiError, unavailable
from gateway.config import LiveConfig
from gateway.metrics.access_log import log_request
from gateway.metrics.tracing import Tracer
from gateway.models.registry import Registry
from gateway.pipeline.account import Diagnose, RecordBuilder, Subscriber, account
from gateway.pipeline.background import BackgroundResponses
from gateway.pipeline.batching import Batching
from gateway.pipeline.client import IncomingRequest, ResponseSink
from gateway.pipeline.parse import ParsedRequest, Parser
from gateway.pipeline.prepare import Preparer
from gateway.pipeline.relay import Relay, forwarded_headers, priority_header
from gateway.pipeline.schedule import schedule
from gateway.pipeline.split import SplitRelay, schedule_prefill, without_failed_transfer
from gateway.pipeline.stored import StoredCall, StoredResponses
from gateway.protocols.errors import as_api_error
from gateway.protocols.protocol import ApiProtocol, json_reply
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.request.ids import REQUEST_ID_HEADER
from gateway.request.prepared import LocalReply, PreparedRequest
from gateway.request.record import HttpReply, RelayResult
from gateway.tenants.auth import Authenticator
from gateway.tenants.cpu import FairExecutor
from gateway.workers.connections import Connections


@dataclass(frozen=True)
class Handler:
    config: LiveConfig
    tenants: Authenticator
    registry: Registry
    parser: Parser
    preparer: Preparer
    executor: FairExecutor
    connections: Connections
    stored: StoredResponses
    background: BackgroundResponses
    diagnose: Diagnose
    subscribers: Sequence[Subscriber]
    tracer: Tracer | None
    batching: Batching = field(default_factory=Batching)

    async def generate(
        self, protocol: ApiProtocol, request: IncomingRequest, sink: ResponseSink, request_id: str
    ) -> None:
        """Serve a request that a worker answers."""
        record = RecordBuilder(protocol.path, request_id, request.headers)
        async with self._accounted(record, sink), AsyncExitStack() as opened:
            with record.phase("parse"):
                record.tenant = self.tenants.identify(request.headers)
                parsed = await self._parse(request, record, opened)
            heartbeat_seconds = self.config.current.heartbeat_seconds
            if heartbeat_seconds and parsed.body.fields.get("stream") is True:
                sink.start_heartbeat(heartbeat_seconds)
            async with AsyncExitStack() as admitted:
                with record.phase("queue"):
                    slot = parsed.model.pool.admission.slot(parsed.tenant)
                    await admitted.enter_async_context(slot)
                with record.phase("prepare"):
                    prepared = await self.preparer.prepare(parsed, protocol)
                    if isinstance(prepared, PreparedRequest):
                        parsed, prepared = await self._pack(parsed, prepared, record)
                if isinstance(prepared, LocalReply):
                    record.status, record.error_code = 200, "question_for_user"
                    reply = await _relay_local(prepared, parsed.body, sink)
                else:
                    try:
                        reply = await self._forward(parsed, prepared, protocol, sink, record)
                    finally:
                        self.background.hold(record, admitted)
            if reply:  # a slow client makes the gateway hold it
                parsed.memory.resize(parsed.memory.size_bytes + len(reply.body))
            await sink.finish(reply)

    async def dry_run(
        self,
        route: str,
        report: Callable[[Body, RequestContext], object],
        request: IncomingRequest,
        request_id: str,
    ) -> HttpReply:
        """Serve a route that counts or fits a request."""
        with self.answering(route, request_id, request.headers) as record:
            async with AsyncExitStack() as opened:
                parsed = await self._parse(request, record, opened)
                async with parsed.model.pool.admission.slot(parsed.tenant):
                    return json_reply(await self.preparer.dry_run(parsed, report))

    @contextmanager
    def answering(
        self, route: str, request_id: str, headers: Mapping[str, str]
    ) -> Iterator[RecordBuilder]:
        """Identify and log a request that no worker answers. Metrics and health leave it out."""
        record = RecordBuilder(route, request_id, headers)
        try:
            record.tenant = self.tenants.identify(headers)
            yield record
            record.status = 200
        except Exception as cause:  # noqa: BLE001 (the edge of a request)
            error = as_api_error(cause)
            record.refuse(error)
            raise error from None
        finally:
            log_request(record.build())

    async def stored_response(
        self,
        route: str,
        call: StoredCall,
        request: IncomingRequest,
        sink: ResponseSink,
        request_id: str,
    ) -> None:
        """Retrieve or cancel a stored response. That runs no prompt, so it does not queue."""
        record = RecordBuilder(route, request_id, request.headers)
        async with self._accounted(record, sink), AsyncExitStack() as opened:
            record.tenant = self.tenants.identify(request.headers)
            await self.parser.read(request, record.tenant, opened)
            with record.phase("relay"):
                result = await self.stored.relay(call, record.tenant, request.headers, sink)
            record.attempts.append(result)
            await sink.finish(None)

    @asynccontextmanager
    async def _accounted(self, record: RecordBuilder, sink: ResponseSink) -> AsyncIterator[None]:
        if self.tracer:
            record.trace = self.tracer.start(record.route, record.headers)
        try:
            yield
        except Exception as cause:  # noqa: BLE001 (the edge of a request)
            error = as_api_error(cause)
            record.refuse(error)
            await sink.fail(error)
        finally:
            if record.held:
                self.background.follow(record, record.held, partial(self._account, record))
            else:
                await self._account(record)

    async def _account(self, record: RecordBuilder) -> None:
        end = partial(account, record, self.diagnose, self.subscribers)
        if record.prepared and record.prepared.packed_bytes:  # unpacking it takes a while
            await self.executor.on_loop(record.tenant.name, end)
        else:
            end()

    async def _parse(
        self, request: IncomingRequest, record: RecordBuilder, opened: AsyncExitStack
    ) -> ParsedRequest:
        record.tenant.check_rate(time.monotonic())
        record.parsed = await self.parser.parse(request, record.tenant, opened)
        return record.parsed

    async def _pack(
        self, parsed: ParsedRequest, prepared: PreparedRequest, record: RecordBuilder
    ) -> tuple[ParsedRequest, PreparedRequest]:
        record.prepared = prepared  # it has been charged, even if its client leaves now
        record.parsed, record.prepared = await self.preparer.pack(parsed, prepared)
        return record.parsed, record.prepared

    async def _forward(
        self,
        parsed: ParsedRequest,
        prepared: PreparedRequest,
        protocol: ApiProtocol,
        sink: ResponseSink,
        record: RecordBuilder,
    ) -> HttpReply | None:
        """Send a request on, and again if its worker's refusal shows how to make it fit."""
        while True:
            reply = await self._schedule_and_relay(parsed, prepared, protocol, sink, record)
            if not reply or not (
                again := await self.preparer.refit(parsed, protocol, prepared, reply)
            ):
                break
            parsed, again = await self._pack(parsed, again, record)
            prepared = again
        if reply and reply.status == 200 and prepared.amend_reply:
            return replace(reply, body=prepared.amend_reply(reply.body))
        return reply

    async def _schedule_and_relay(
        self,
        parsed: ParsedRequest,
        prepared: PreparedRequest,
        protocol: ApiProtocol,
        sink: ResponseSink,
        record: RecordBuilder,
    ) -> HttpReply | None:
        """Try workers until one has answered. Return the reply, unless it was streamed."""
        config, pool = self.config.current, parsed.model.pool
        headers, sink.headers = forwarded_headers(parsed.headers, config), prepared.reply_headers()
        headers |= priority_header(parsed.tenant)
        # vLLM names its reply and its log lines after the header, and else after this field.
        if REQUEST_ID_HEADER in headers or "request_id" not in parsed.body.fields:
            headers[REQUEST_ID_HEADER] = record.request_id
        new_relay = partial(
            Relay, protocol=protocol, sink=sink, timeouts=config.timeouts, batching=self.batching
        )
        while True:
            failed = [attempt for attempt in record.attempts if attempt.failure]
            with record.phase("schedule"):
                counted = without_failed_transfer(failed)
                placement = await schedule(prepared, pool, parsed.model_name, counted)
            if placement is None:
                refusal = _last_refusal(failed, parsed.model.name)
                record.status = refusal.status
                return refusal
            relay: Relay | SplitRelay
            if not record.attempts and (prefill := schedule_prefill(placement, parsed, protocol)):
                relay = SplitRelay(prefill, placement, new_relay, self.registry)
            else:
                relay = new_relay(placement)
            try:
                with record.phase("relay"):
                    if record.trace:
                        headers |= record.trace.start_attempt()
                    await relay.run(self.connections, headers)
            finally:
                record.attempts.append(result := relay.result())
                placement.finish(result)
            if result.failure is None:
                self.stored.remember(result.response_id, parsed.tenant, result.worker)
                return result.reply
            self.registry.note_failure(placement.worker, result.failure)


async def _relay_local(reply: LocalReply, body: Body, sink: ResponseSink) -> HttpReply | None:
    if not body.fields.get("stream"):
        return json_reply(reply.whole)
    with suppress(ConnectionError):
        await sink.write(reply.stream)
    return None


def _last_refusal(attempts: Sequence[RelayResult], model_name: str) -> HttpReply:
    """Return the last worker's own refusal, or raise the error that takes its place."""
    failure = attempts[-1].failure if attempts else None
    if failure is None or not failure.sent:
        raise unavailable(f"The model {model_name} has no live worker.")
    if (reply := attempts[-1].reply) is None:
        problem = f"The worker failed{' mid-reply' if failure.mid_reply else ''}: {failure.cause}."
        raise ApiError(failure.status, "worker_failed", problem)
    return reply
