"""The handler takes a request through its five phases: parse, prepare, schedule, relay, account."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from budget import ContextOverflowError
from gateway.base.errors import ApiError
from gateway.config import LiveConfig
from gateway.metrics.access_log import log_request
from gateway.metrics.tracing import Tracer
from gateway.models.registry import Registry
from gateway.pipeline.account import Diagnose, OutcomeBuilder, Subscriber, account
from gateway.pipeline.background import BackgroundResponses
from gateway.pipeline.choose import ModelChooser
from gateway.pipeline.client import IncomingRequest, ResponseSink
from gateway.pipeline.forward import Forwarder
from gateway.pipeline.parse import ParsedRequest, Parser
from gateway.pipeline.prepare import Preparer
from gateway.pipeline.stored import StoredCall, StoredResponses
from gateway.protocols.chat import CHAT
from gateway.protocols.errors import as_api_error
from gateway.protocols.protocol import ApiProtocol, json_reply
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.request.outcome import HttpReply, RequestOutcome
from gateway.request.prepared import LocalReply, PreparedRequest
from gateway.tenants.advance import Advance
from gateway.tenants.auth import Authenticator
from gateway.tenants.cpu import FairExecutor


@dataclass(frozen=True)
class Handler:
    config: LiveConfig
    tenants: Authenticator
    registry: Registry
    chooser: ModelChooser
    parser: Parser
    preparer: Preparer
    executor: FairExecutor
    forwarder: Forwarder
    stored: StoredResponses
    background: BackgroundResponses
    diagnose: Diagnose
    subscribers: Sequence[Subscriber]
    open_requests: dict[int, Callable[[], RequestOutcome]]
    tracer: Tracer | None

    async def generate(
        self, protocol: ApiProtocol, request: IncomingRequest, sink: ResponseSink, request_id: str
    ) -> None:
        """Serve a request that a worker answers."""
        outcome = OutcomeBuilder(protocol.path, request_id, request.headers)
        async with self._accounted(outcome, sink), AsyncExitStack() as opened:
            with outcome.phase("parse"):
                outcome.tenant = self.tenants.identify(request.headers)
                await self._parse(protocol, request, outcome, opened)
            heartbeat_seconds = self.config.current.heartbeat_seconds
            if heartbeat_seconds and outcome.request.body.fields.get("stream") is True:
                sink.start_heartbeat(heartbeat_seconds)
            async with AsyncExitStack() as slot:
                try:
                    reply = await self._answer(protocol, sink, outcome, slot)
                finally:
                    self.background.hold(outcome, slot)
            if reply:  # a slow client makes the gateway hold it
                memory = outcome.request.memory
                memory.resize(memory.size_bytes + len(reply.body))
            await sink.finish(reply)

    async def _answer(
        self,
        protocol: ApiProtocol,
        sink: ResponseSink,
        outcome: OutcomeBuilder,
        slot: AsyncExitStack,
    ) -> HttpReply | None:
        """Prepare, schedule and relay a request. Return its reply, unless that was streamed.

        It goes round again if its worker's refusal shows how to make it fit, or if a fallback
        takes it over.
        """
        prepared: PreparedRequest | LocalReply | None = None
        while True:
            try:
                prepared = prepared or await self._prepare(protocol, sink, outcome, slot)
                if isinstance(prepared, LocalReply):
                    return await _relay_local(prepared, sink, outcome)
                reply = await self.forwarder.forward(
                    outcome.request, prepared, protocol, sink, outcome
                )
            except (ApiError, ContextOverflowError) as error:
                prepared = None
                if not await self._fall_back(outcome, slot, error):
                    raise
            else:
                prepared = await self._refit(protocol, outcome, prepared, reply) if reply else None
                if not prepared and not await self._fall_back(outcome, slot):
                    return reply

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
                parsed = await self._parse(CHAT, request, outcome, opened)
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
        except Exception as error:
            error = as_api_error(error)  # another name would outlive this block, in a cycle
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
        self.open_requests[id(outcome)] = outcome.so_far
        try:
            yield
        except Exception as error:  # noqa: BLE001 (the edge of a request)
            error = as_api_error(error)  # another name would outlive this block, in a cycle
            outcome.refuse(error)
            await sink.fail(error)
        finally:
            if outcome.held:
                self.background.follow(outcome, outcome.held, partial(self._account, outcome))
            else:
                await self._account(outcome)

    async def _account(self, outcome: OutcomeBuilder) -> None:
        def end() -> None:
            self.open_requests.pop(id(outcome), None)
            account(outcome, self.diagnose, self.subscribers)

        if outcome.prepared and outcome.prepared.packed_bytes:  # unpacking it takes a while
            try:
                await self.executor.on_loop(outcome.tenant.name, end)
            except asyncio.CancelledError:  # the client left before the tenant's turn came
                end()
                raise
            return
        try:
            if outcome.prepared:
                await self.preparer.compute_pools(outcome.prepared, outcome.tenant.name)
        finally:
            end()

    async def _parse(
        self,
        protocol: ApiProtocol,
        request: IncomingRequest,
        outcome: OutcomeBuilder,
        opened: AsyncExitStack,
    ) -> ParsedRequest:
        headers, tenant = request.headers, outcome.tenant
        tenant.check_limits(time.monotonic())
        body, memory = await self.parser.parse(protocol, request, tenant, opened)
        outcome.first_choice = choice = await self.chooser.first(protocol, headers, body, tenant)
        model = self.registry.model(choice.name)
        outcome.parsed = ParsedRequest(
            headers, body, tenant, model, choice, memory, Advance(tenant)
        )
        return outcome.parsed

    async def _prepare(
        self,
        protocol: ApiProtocol,
        sink: ResponseSink,
        outcome: OutcomeBuilder,
        slot: AsyncExitStack,
    ) -> PreparedRequest | LocalReply:
        """Take a slot of the request's model, and prepare the request for that model."""
        self.chooser.begin(outcome.request.choice)
        sink.model_headers = outcome.request.choice.reply_headers()
        with outcome.phase("queue"):
            admission = outcome.request.model.pool.admission
            await slot.enter_async_context(admission.slot(outcome.tenant))
        with outcome.phase("prepare"):
            prepared = await self.preparer.prepare(outcome.request, protocol)
            if isinstance(prepared, LocalReply):
                return prepared
            return await self._pack(prepared, outcome)

    async def _refit(
        self,
        protocol: ApiProtocol,
        outcome: OutcomeBuilder,
        sent: PreparedRequest,
        reply: HttpReply,
    ) -> PreparedRequest | None:
        again = await self.preparer.refit(outcome.request, protocol, sent, reply)
        return again and await self._pack(again, outcome)

    async def _fall_back(
        self, outcome: OutcomeBuilder, slot: AsyncExitStack, error: Exception | None = None
    ) -> bool:
        """Move the request to its next model, if this one could not answer and there is one."""
        choice = self.chooser.after(outcome.request.choice, outcome.model_attempts, error)
        if choice:
            await slot.aclose()
            with outcome.phase("parse"):
                model = self.registry.model(choice.name)
                parsed = await self.parser.parse_again(outcome.request)
                outcome.change_model(replace(parsed, model=model, choice=choice))
        return choice is not None

    async def _pack(self, prepared: PreparedRequest, outcome: OutcomeBuilder) -> PreparedRequest:
        outcome.prepared = prepared  # it has been charged, even if its client leaves now
        outcome.parsed, outcome.prepared = await self.preparer.pack(outcome.request, prepared)
        return outcome.prepared


async def _relay_local(
    reply: LocalReply, sink: ResponseSink, outcome: OutcomeBuilder
) -> HttpReply | None:
    outcome.status, outcome.error_code = 200, "question_for_user"
    if not outcome.request.body.fields.get("stream"):
        return json_reply(reply.whole)
    with suppress(ConnectionError):
        await sink.write(reply.stream)
    return None
