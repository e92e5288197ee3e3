"""The prepare phase counts a request and fits it to its budget."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from budget import QuestionForUser
from budget.serving import Mode
from gateway.base.errors import invalid
from gateway.config import LiveConfig
from gateway.models.counting import WorkerCounter
from gateway.pipeline.parse import ParsedRequest
from gateway.pipeline.stored import StoredResponses
from gateway.protocols.protocol import ApiProtocol
from gateway.request.body import Body, parse_body
from gateway.request.context import RequestContext, StoredResponse, body_overrides
from gateway.request.prepared import LocalReply, PreparedRequest
from gateway.request.record import HttpReply
from gateway.request.session import read_session
from gateway.summaries.service import ScopedStore, Summaries
from gateway.summaries.writer import SummaryScope

MODE_HEADER = "x-warmgate-mode"
GROUPS_HEADER = "x-warmgate-tool-groups"
INLINE_BYTES = 128 * 1024
"""For a body up to this size, a thread costs more than the work."""
COUNTING_THREADS = 2
BLOCKING_THREADS = 32

T = TypeVar("T")


class _FairExecutor:
    """A tenant has no more calls here than there are threads, so another's call is soon next."""

    def __init__(self, threads: int) -> None:
        self.executor = ThreadPoolExecutor(threads)
        self._threads = threads
        self._limits: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, tenant: str, call: Callable[[], T]) -> T:
        async with self._limits.setdefault(tenant, asyncio.Semaphore(self._threads)):
            return await asyncio.wrap_future(self.executor.submit(call))


class Preparer:
    def __init__(self, config: LiveConfig, stored: StoredResponses, summaries: Summaries) -> None:
        self._config = config
        self._stored = stored
        self._summaries = summaries
        self._counting = _FairExecutor(COUNTING_THREADS)
        self._blocking = _FairExecutor(BLOCKING_THREADS)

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
                prepared = await self._run(partial(_prepare, protocol), body, context)
            except QuestionForUser as asked:
                return protocol.local_reply(asked.text, {**body.fields, "model": parsed.model_name})
        tenant.check_rate(time.monotonic())  # again: other requests were charged during counting
        tenant.spend(prepared.count.prompt_tokens if prepared.count else 0, time.monotonic())
        return prepared

    async def refit(
        self, parsed: ParsedRequest, protocol: ApiProtocol, sent: PreparedRequest, reply: HttpReply
    ) -> PreparedRequest | None:
        """Prepare a request anew if its worker named a media limit that an edit can now meet."""
        if not parsed.model.prompts.media_limits.learn(reply, time.monotonic()) or not sent.chat:
            return None
        body = parse_body(parsed.body.raw)  # preparing took the pool marks out of its fields
        again = await self._run(partial(_prepare, protocol), body, self._context(parsed))
        return again if again.chat and again.chat.applied_edits != sent.chat.applied_edits else None

    async def dry_run(
        self, parsed: ParsedRequest, report: Callable[[Body, RequestContext], T]
    ) -> T:
        """Count or fit a request without storing or generating anything."""
        return await self._run(report, parsed.body, self._context(parsed, dry_run=True))

    def close(self) -> None:
        for threads in (self._counting, self._blocking):
            threads.executor.shutdown(wait=False, cancel_futures=True)

    async def _run(
        self, work: Callable[[Body, RequestContext], T], body: Body, context: RequestContext
    ) -> T:
        if not _needs_thread(body, context):
            return work(body, context)
        threads = self._blocking if context.may_block else self._counting
        return await threads.run(context.tenant.name, partial(work, body, context))

    def _context(
        self, parsed: ParsedRequest, previous: StoredResponse | None = None, dry_run: bool = False
    ) -> RequestContext:
        headers, tenant, model = parsed.headers, parsed.tenant, parsed.model
        salt = tenant.salt(parsed.body.get("cache_salt", str) or "")
        counter, fitter = model.prompts.counter_and_fitter(tenant.name, salt)
        store = None
        if summaries := fitter.config.summaries:
            scope = SummaryScope(model.name, summaries.model or model.name, salt, tenant)
            store = ScopedStore(self._summaries, scope, may_write=not dry_run)
        return RequestContext(
            counter=counter,
            fitter=fitter,
            mode=_mode(headers, fitter.config.mode, self._config.current.allow_mode_header),
            model_name=parsed.model_name,
            lora_adapter=parsed.model_name if model.is_lora_adapter(parsed.model_name) else "",
            salt=salt,
            session=read_session(headers, parsed.body.fields),
            tool_groups=frozenset(headers.get(GROUPS_HEADER, "").replace(",", " ").split()),
            may_block=fitter.may_block or isinstance(counter, WorkerCounter),
            tenant=tenant,
            repairs=model.config.repairs,
            media_limits=model.prompts.media_limits.current(time.monotonic()),
            summary_store=store,
            previous_response=previous,
        )


def _needs_thread(body: Body, context: RequestContext) -> bool:
    """Whether preparing on the event loop could hold up other streams."""
    return context.may_block or len(body.raw) > INLINE_BYTES


def _prepare(protocol: ApiProtocol, body: Body, context: RequestContext) -> PreparedRequest:
    prepared = protocol.prepare(body, context)
    if _needs_thread(body, context):
        prepared.pools()  # in this thread, so that the account phase does not block the loop
    return replace(prepared, session=context.session) if context.session else prepared


def _mode(headers: Mapping[str, str], default: Mode, may_choose: bool) -> Mode:
    try:
        mode = Mode(headers.get(MODE_HEADER, default).lower())
    except ValueError:
        raise invalid(f"{MODE_HEADER} must be one of {', '.join(Mode)}.", MODE_HEADER) from None
    if mode is not default and not may_choose:
        raise invalid(f"This gateway does not allow {MODE_HEADER}.", MODE_HEADER)
    return mode
