"""The prepare phase counts a request and fits it to its budget."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from xxhash import xxh3_64_intdigest

from budget import ContextOverflowError, QuestionForUser
from budget.serving import BudgetConfig, Mode
from gateway.base.errors import invalid, unavailable
from gateway.config import Config, LiveConfig
from gateway.models.counting import WorkerCounter
from gateway.pipeline.parse import ParsedRequest, Parser
from gateway.pipeline.stored import StoredResponses
from gateway.pipeline.trim_on_miss import choose_cut
from gateway.protocols.outline import read_outline
from gateway.protocols.protocol import ApiProtocol
from gateway.request.body import Body
from gateway.request.context import RequestContext, StoredResponse, body_overrides
from gateway.request.deep_cuts import DeepCutPicker, DeepCuts
from gateway.request.estimate import BYTES_PER_TOKEN, MediaEstimate, estimate_tokens
from gateway.request.outcome import HttpReply
from gateway.request.packing import MAX_FIELDS, pack
from gateway.request.prepared import LocalReply, PreparedRequest
from gateway.request.session import Session, read_session
from gateway.summaries.service import ScopedStore, Summaries
from gateway.summaries.writer import SummaryScope
from gateway.tenants.cpu import QUICK_SECONDS, FairExecutor, TooSlowForLoop
from gateway.tenants.memory import LARGE_BYTES
from gateway.workers.refusals import says_too_long
from gateway.workers.version import dotted
from router import cache_scope

MODE_HEADER = "x-warmgate-mode"
GROUPS_HEADER = "x-warmgate-tool-groups"
SMALL_BYTES = 128 * 1024
"""To pack a body of this size, or to work out its pools, is quick even with nothing cached."""
MIN_PACKED_BYTES = 16 * 1024

T = TypeVar("T")


class Preparer:
    def __init__(
        self,
        config: LiveConfig,
        parser: Parser,
        stored: StoredResponses,
        summaries: Summaries,
        executor: FairExecutor,
    ) -> None:
        self._config = config
        self._parser = parser
        self._stored = stored
        self._summaries = summaries
        self._executor = executor
        self.deep_cuts = DeepCuts()

    async def prepare(
        self, parsed: ParsedRequest, protocol: ApiProtocol
    ) -> PreparedRequest | LocalReply:
        """Prepare a request for a worker, and charge its prompt to its tenant."""
        body, tenant = parsed.body, parsed.tenant
        prepared = protocol.prepare_uncounted(body, body_overrides(body, parsed.model_name, tenant))
        if prepared is None:
            previous = None
            if (response_id := protocol.previous_response_id(body)) is not None:
                previous = await self._stored.previous(response_id, parsed)
            context = self._context(parsed, previous)
            try:
                prepared = await self._fit_by_any_estimate(parsed, protocol, context)
            except QuestionForUser as asked:
                return protocol.local_reply(asked.text, {**body.fields, "model": parsed.model_name})
        if tenant.name and not prepared.count and protocol.runs_model:
            prepared = replace(prepared, estimated_tokens=await self._estimate(parsed))
        prepared = _keeping_salt(prepared, parsed, protocol)
        tenant.check_limits(time.monotonic())  # again: others were charged during counting
        parsed.advance.resize(prepared.charged_tokens, time.monotonic())
        return prepared

    async def pack(
        self, parsed: ParsedRequest, prepared: PreparedRequest
    ) -> tuple[ParsedRequest, PreparedRequest]:
        """Let go of a request's parsed values, if the memory is worth the CPU."""
        body, memory = parsed.body, parsed.memory
        worthwhile = MIN_PACKED_BYTES if memory.pool.is_scarce else LARGE_BYTES
        if memory.size_bytes < worthwhile or len(body.fields) > MAX_FIELDS:
            return parsed, prepared
        run = self._executor.in_thread if len(body.raw) > SMALL_BYTES else self._executor.on_loop
        packed = await run(parsed.tenant.name, partial(pack, prepared))
        memory.resize(packed.packed_bytes + (0 if packed.body.raw is body.raw else len(body.raw)))
        return replace(parsed, body=replace(packed.body, raw=body.raw)), packed

    async def compute_pools(self, prepared: PreparedRequest, tenant: str) -> None:
        """Work out a request's pools for the account phase, in a thread if that is slow."""
        if len(prepared.body.raw) > SMALL_BYTES and not prepared.packed_bytes:
            await self._executor.quickly(tenant, prepared.pools)

    async def refit(
        self, parsed: ParsedRequest, protocol: ApiProtocol, sent: PreparedRequest, reply: HttpReply
    ) -> PreparedRequest | None:
        """Prepare a request anew if its worker's refusal shows that a smaller one may be served."""
        names_limit = parsed.model.prompts.media_limits.learn(reply, time.monotonic())
        if not (sent.chat and sent.count and sent.count.mode == Mode.TRIM):
            return None
        refused_tokens = 0 if sent.count.exact or not says_too_long(reply) else sent.charged_tokens
        if not (names_limit or refused_tokens):
            return None
        try:
            again = await self._prepare_again(
                parsed, protocol, sent.media_estimate, refused_tokens=refused_tokens
            )
        except ContextOverflowError:
            return None
        has_new_edits = again.chat and again.chat.applied_edits != sent.chat.applied_edits
        if not (has_new_edits if names_limit else again.charged_tokens < refused_tokens):
            return None
        again = _keeping_salt(again, parsed, protocol)
        parsed.advance.resize(again.charged_tokens, time.monotonic())
        return again

    async def dry_run(
        self, parsed: ParsedRequest, report: Callable[[Body, RequestContext], T]
    ) -> T:
        """Count or fit a request without storing or generating anything, at its tenant's cost."""
        tenant, context = parsed.tenant, self._context(parsed, dry_run=True)
        if tenant.bucket:
            tokens = await self._estimate(parsed)
            tenant.check_limits(time.monotonic())
            tenant.spend(min(tokens, context.fitter.budget), time.monotonic())
        return await self._run(report, parsed.body, context)

    async def _estimate(self, parsed: ParsedRequest) -> int:
        estimate = partial(estimate_tokens, parsed.body, parsed.model.config.media_tokens)
        return await self._executor.on_loop(parsed.tenant.name, estimate)

    async def _fit_by_any_estimate(
        self, parsed: ParsedRequest, protocol: ApiProtocol, context: RequestContext
    ) -> PreparedRequest:
        """A learned media size may be too high, so it never gets a request refused."""
        try:
            return await self._fit(parsed, protocol, context)
        except ContextOverflowError as error:
            media, tokens = context.media_estimate, parsed.model.config.media_tokens
            if isinstance(error, QuestionForUser) or not media or media.tokens <= tokens:
                raise
        configured = media._replace(tokens=tokens)
        return await self._prepare_again(
            parsed, protocol, configured, previous=context.previous_response
        )

    async def _fit(
        self, parsed: ParsedRequest, protocol: ApiProtocol, context: RequestContext
    ) -> PreparedRequest:
        run = partial(self._run, partial(_prepare, protocol), parsed.body)
        if not (context.fitter.config.trim_on_miss and context.mode is Mode.TRIM):
            return await run(context)
        scope = cache_scope(context.model_name, context.salt)
        last = await run(replace(context, deep_cut_picker=DeepCutPicker(scope, self.deep_cuts)))
        if not last.chat or context.previous_response:
            return last
        again = partial(self._prepare_again, parsed, protocol, context.media_estimate)
        return await choose_cut(last, again, scope, self.deep_cuts, parsed.model.pool.router)

    async def _prepare_again(
        self,
        parsed: ParsedRequest,
        protocol: ApiProtocol,
        media: MediaEstimate | None,
        picker: DeepCutPicker | None = None,
        *,
        previous: StoredResponse | None = None,
        refused_tokens: int = 0,
    ) -> PreparedRequest:
        parsed = await self._parser.parse_again(parsed)
        context = self._context(parsed, previous, media=media)
        context = replace(context, deep_cut_picker=picker, refused_tokens=refused_tokens)
        return await self._run(partial(_prepare, protocol), parsed.body, context)

    async def _run(
        self, work: Callable[[Body, RequestContext], T], body: Body, context: RequestContext
    ) -> T:
        """Work on the event loop while that is quick, and otherwise in a thread."""
        tenant, call = context.tenant, partial(work, body, context)
        if not context.may_block and body.memory_bytes <= LARGE_BYTES:
            with suppress(TooSlowForLoop):
                return await self._executor.on_loop(tenant.name, call, QUICK_SECONDS)
        try:
            return await self._executor.in_thread(
                tenant.name, lambda: _with_pools(call()), may_block=context.may_block
            )
        except asyncio.CancelledError:
            # Leaving must not make counting free.
            tenant.spend(
                min(len(body.raw) // BYTES_PER_TOKEN, context.fitter.budget), time.monotonic()
            )
            raise

    def _context(
        self,
        parsed: ParsedRequest,
        previous: StoredResponse | None = None,
        dry_run: bool = False,
        media: MediaEstimate | None = None,
    ) -> RequestContext:
        headers, tenant, model = parsed.headers, parsed.tenant, parsed.model
        salt = tenant.salt(parsed.body.get("cache_salt", str) or "")
        session = read_session(headers, parsed.body.fields)
        media = media or _media_estimate(parsed, session)
        counter, fitter = model.prompts.counter_and_fitter(tenant.name, salt, media.tokens)
        store = None
        if summaries := fitter.config.summaries:
            scope = SummaryScope(model.name, summaries.model or model.name, salt, tenant)
            store = ScopedStore(self._summaries, scope, may_write=not dry_run)
        return RequestContext(
            counter=counter,
            fitter=fitter,
            mode=_mode(headers, self._config.current, tenant.name, fitter.config),
            model_name=parsed.model_name,
            lora_adapter=parsed.model_name if model.is_lora_adapter(parsed.model_name) else "",
            release=model.pool.common_release(),
            salt=salt,
            session=session,
            tool_groups=frozenset(headers.get(GROUPS_HEADER, "").replace(",", " ").split()),
            may_block=fitter.may_block
            or isinstance(counter, WorkerCounter)
            or not counter.has_checkpoints,
            tenant=tenant,
            repairs=model.config.repairs,
            media_limits=model.prompts.media_limits.current(time.monotonic()),
            summary_store=store,
            previous_response=previous,
            media_estimate=media,
        )


def _media_estimate(parsed: ParsedRequest, session: Session | None) -> MediaEstimate:
    prompts, tenant = parsed.model.prompts, parsed.tenant.name
    name = (session.id.encode() if session else b"") + read_outline(parsed.body.fields).opening
    window = prompts.window(tenant) or 0
    return prompts.counting.media_sizes.estimate(tenant, xxh3_64_intdigest(name), window)


def _keeping_salt(
    prepared: PreparedRequest, parsed: ParsedRequest, protocol: ApiProtocol
) -> PreparedRequest:
    """Keep a request from the workers that would ignore its salt, and so share its cache."""
    if not (prepared.fields.get("cache_salt") and protocol.runs_model):
        return prepared
    if parsed.model.pool.is_older_than(release := protocol.salted_since):
        raise unavailable(
            f"No live worker of {parsed.model.name} is known to keep caches apart on "
            f"{protocol.path}. That takes vLLM {dotted(release)} or later."
        )
    return replace(prepared, min_release=release)


def _with_pools(result: T) -> T:
    """Work out the pools in the thread too, so that the account phase does not block the loop."""
    if isinstance(result, PreparedRequest):
        result.pools()
    return result


def _prepare(protocol: ApiProtocol, body: Body, context: RequestContext) -> PreparedRequest:
    prepared = protocol.prepare(body, context)
    if prepared.chat and prepared.chat.fitted.prompt.media_parts:
        prepared = replace(prepared, media_estimate=context.media_estimate)
    if picker := context.deep_cut_picker:
        prepared = replace(prepared, deep_cut=picker.picked)
    return replace(prepared, session=context.session) if context.session else prepared


def _mode(headers: Mapping[str, str], config: Config, tenant: str, budget: BudgetConfig) -> Mode:
    try:
        mode = Mode(headers.get(MODE_HEADER, budget.mode).lower())
    except ValueError:
        raise invalid(f"{MODE_HEADER} must be one of {', '.join(Mode)}.", MODE_HEADER) from None
    if mode is not budget.mode and not config.allows_mode(mode, tenant, budget):
        message = f"{MODE_HEADER}: {mode} needs allow_mode_header: true in the gateway's config."
        raise invalid(message, MODE_HEADER)
    return mode
