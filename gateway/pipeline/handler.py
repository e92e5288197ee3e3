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
from gateway.pipeline.account import Diagnose, OutcomeBuilder, Subscriber, account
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
from gateway.request.outcome import HttpReply, RelayResult
from gateway.request.prepared import LocalReply, PreparedRequest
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
        outcome = OutcomeBuilder(protocol.path, request_id, request.headers)
        async with self._accounted(outcome, sink), AsyncExitStack() as opened:
            with outcome.phase("parse"):
                outcome.tenant = self.tenants.identify(request.headers)
                parsed = await self._parse(request, outcome, opened)
            heartbeat_seconds = self.config.current.heartbeat_seconds
            if heartbeat_seconds and parsed.body.fields.get("stream") is True:
                sink.start_heartbeat(heartbeat_seconds)
            async with AsyncExitStack() as admitted:
                with outcome.phase("queue"):
                    slot = parsed.model.pool.admission.slot(parsed.tenant)
                    await admitted.enter_async_context(slot)
                with outcome.phase("prepare"):
                    prepared = await self.preparer.prepare(parsed, protocol)
                    if isinstance(prepared, PreparedRequest):
                        parsed, prepared = await self._pack(parsed, prepared, outcome)
                if isinstance(prepared, LocalReply):
                    outcome.status, outcome.error_code = 200, "question_for_user"
                    reply = await _relay_local(prepared, parsed.body, sink)
                else:
                    try:
                        reply = await self._forward(parsed, prepared, protocol, sink, outcome)
                    finally:
                        self.background.hold(outcome, admitted)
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
        with self.answering(route, request_id, request.headers) as outcome:
            async with AsyncExitStack() as opened:
                parsed = await self._parse(request, outcome, opened)
                async with parsed.model.pool.admission.slot(parsed.tenant):
                    return json_reply(await self.preparer.dry_run(parsed, report))

    @contextmanager
    def answering(
        self, route: str, request_id: str, headers: Mapping[str, str]
    ) -> Iterator[OutcomeBuilder]:
        """Identify and log a request that no worker answers. Metrics and health leave it out."""
        outcome = OutcomeBuilder(route, request_id, headers)
        try:
            outcome.tenant = self.tenants.identify(headers)
            yield outcome
            outcome.status = 200
        except Exception as cause:  # noqa: BLE001 (the edge of a request)
            error = as_api_error(cause)
            outcome.refuse(error)
            raise error from None
        finally:
            log_request(outcome.build())

    async def stored_response(
        self,
        route: str,
        call: StoredCall,
        request: IncomingRequest,
        sink: ResponseSink,
        request_id: str,
    ) -> None:
        """Retrieve or cancel a stored response. That runs no prompt, so it does not queue."""
        outcome = OutcomeBuilder(route, request_id, request.headers)
        async with self._accounted(outcome, sink), AsyncExitStack() as opened:
            outcome.tenant = self.tenants.identify(request.headers)
            await self.parser.read(request, outcome.tenant, opened)
            with outcome.phase("relay"):
                result = await self.stored.relay(call, outcome.tenant, request.headers, sink)
            outcome.attempts.append(result)
            await sink.finish(None)

    @asynccontextmanager
    async def _accounted(self, outcome: OutcomeBuilder, sink: ResponseSink) -> AsyncIterator[None]:
        if self.tracer:
            outcome.trace = self.tracer.start(outcome.route, outcome.headers)
        try:
            yield
        except Exception as cause:  # noqa: BLE001 (the edge of a request)
            error = as_api_error(cause)
            outcome.refuse(error)
            await sink.fail(error)
        finally:
            if outcome.held:
                self.background.follow(outcome, outcome.held, partial(self._account, outcome))
            else:
                await self._account(outcome)

    async def _account(self, outcome: OutcomeBuilder) -> None:
        end = partial(account, outcome, self.diagnose, self.subscribers)
        if outcome.prepared and outcome.prepared.packed_bytes:  # unpacking it takes a while
            await self.executor.on_loop(outcome.tenant.name, end)
        else:
            end()

    async def _parse(
        self, request: IncomingRequest, outcome: OutcomeBuilder, opened: AsyncExitStack
    ) -> ParsedRequest:
        outcome.tenant.check_rate(time.monotonic())
        outcome.parsed = await self.parser.parse(request, outcome.tenant, opened)
        return outcome.parsed

    async def _pack(
        self, parsed: ParsedRequest, prepared: PreparedRequest, outcome: OutcomeBuilder
    ) -> tuple[ParsedRequest, PreparedRequest]:
        outcome.prepared = prepared  # it has been charged, even if its client leaves now
        outcome.parsed, outcome.prepared = await self.preparer.pack(parsed, prepared)
        return outcome.parsed, outcome.prepared

    async def _forward(
        self,
        parsed: ParsedRequest,
        prepared: PreparedRequest,
        protocol: ApiProtocol,
        sink: ResponseSink,
        outcome: OutcomeBuilder,
    ) -> HttpReply | None:
        """Send a request on, and again if its worker's refusal shows how to make it fit."""
        while True:
            reply = await self._schedule_and_relay(parsed, prepared, protocol, sink, outcome)
            if not reply or not (
                again := await self.preparer.refit(parsed, protocol, prepared, reply)
            ):
                break
            parsed, again = await self._pack(parsed, again, outcome)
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
        outcome: OutcomeBuilder,
    ) -> HttpReply | None:
        """Try workers until one has answered. Return the reply, unless it was streamed."""
        config, pool = self.config.current, parsed.model.pool
        headers, sink.headers = forwarded_headers(parsed.headers, config), prepared.reply_headers()
        headers |= priority_header(parsed.tenant)
        # vLLM names its reply and its log lines after the header, and else after this field.
        if REQUEST_ID_HEADER in headers or "request_id" not in parsed.body.fields:
            headers[REQUEST_ID_HEADER] = outcome.request_id
        new_relay = partial(
            Relay, protocol=protocol, sink=sink, timeouts=config.timeouts, batching=self.batching
        )
        while True:
            failed = [attempt for attempt in outcome.attempts if attempt.failure]
            with outcome.phase("schedule"):
                counted = without_failed_transfer(failed)
                placement = await schedule(prepared, pool, parsed.model_name, counted)
            if placement is None:
                refusal = _last_refusal(failed, parsed.model.name)
                outcome.status = refusal.status
                return refusal
            relay: Relay | SplitRelay
            if not outcome.attempts and (prefill := schedule_prefill(placement, parsed, protocol)):
                relay = SplitRelay(prefill, placement, new_relay, self.registry)
            else:
                relay = new_relay(placement)
            try:
                with outcome.phase("relay"):
                    if outcome.trace:
                        headers |= outcome.trace.start_attempt()
                    await relay.run(self.connections, headers)
            finally:
                outcome.attempts.append(result := relay.result())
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
