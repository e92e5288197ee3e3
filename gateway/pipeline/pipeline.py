"""A request's way through the gateway: parse, fit, route, relay, account."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from aiohttp import web

from budget import QuestionForUser
from gateway.metrics.accounts import Accounts
from gateway.models.fleet import Fleet
from gateway.models.model import Model
from gateway.pipeline.attempt import Exchange
from gateway.pipeline.dispatch import Dispatcher
from gateway.pipeline.stored import StoredResponses
from gateway.pipeline.threads import Threads
from gateway.protocols.by_load import bypass
from gateway.protocols.parts import with_salted_media
from gateway.protocols.responses.api import RESPONSES, continue_response
from gateway.request.body import Body, parse_body, read_body
from gateway.request.context import Terms, stamp, terms_for
from gateway.request.prepared import Api, Job
from gateway.request.record import Outcome
from gateway.server.downstream import Downstream
from gateway.server.drain import Drain
from gateway.server.intake import Intake
from gateway.server.replies import as_api_error
from gateway.summaries.shelves import Summaries
from gateway.summaries.writer import Customer
from gateway.tenants.directory import Directory
from gateway.tenants.tenant import Tenant

_UNTIL_SENT_SECONDS = 0.001

T = TypeVar("T")


@dataclass(slots=True)
class _Call:
    """A request that has been read."""

    request: web.Request
    tenant: Tenant
    body: Body
    name: str
    """What the workers call the model or the adapter."""
    model: Model


class Pipeline:
    def __init__(
        self,
        fleet: Fleet,
        dispatcher: Dispatcher,
        accounts: Accounts,
        observe: Callable[[Outcome, Job, Model], None],
        stored: StoredResponses,
        summaries: Summaries,
    ) -> None:
        self.fleet = fleet
        self.tenants = Directory(fleet.config)
        self.drain = Drain()
        self._dispatcher = dispatcher
        self._accounts = accounts
        self._observe = observe
        self._stored = stored
        self._summaries = summaries
        self._intake, self._threads = Intake(), Threads()

    async def generate(self, api: Api, request: web.Request) -> web.StreamResponse:
        outcome, client = Outcome(api.path, time.monotonic()), Downstream(request, api.dialect)
        tenant, job = Tenant(), None
        try:
            tenant = self.tenants.identify(request.headers)
            async with self._parsed(request, tenant) as call:
                outcome.model, outcome.prices = call.model.name, call.model.config.prices
                if call.body.fields.get("stream") is True:
                    client.keep_alive(self.fleet.config.heartbeat_seconds)
                async with call.model.admission.place(tenant):
                    job = await self._fit(api, call)
                    response = await self._route_and_relay(
                        Exchange(api, client, job, outcome), call
                    )
                return await client.finish(response)
        except QuestionForUser as question:
            outcome.status, outcome.error = 200, "question_for_user"
            return await client.answer(question.text, {**call.body.fields, "model": call.name})
        except Exception as cause:  # noqa: BLE001 (the edge of a request)
            return await _fail(client, outcome, cause)
        finally:
            client.close()
            self._account(outcome, tenant, job)

    async def recall(self, route: str, request: web.Request) -> web.StreamResponse:
        """Retrieves or cancels a stored response. That runs no prompt, so it does not queue."""
        outcome, client = Outcome(route, time.monotonic()), Downstream(request, RESPONSES.dialect)
        tenant = Tenant()
        try:
            async with self.drain.guard():
                tenant = self.tenants.identify(request.headers)
                held = await self._stored.find(request.match_info["id"], tenant, request)
                response = await self._stored.relay(held, client)
                outcome.worker, outcome.status = held.worker.url, response.status
                return await client.finish(response)
        except Exception as cause:  # noqa: BLE001 (the edge of a request)
            return await _fail(client, outcome, cause)
        finally:
            self._account(outcome, tenant, None)

    async def inspect(self, function: Callable[[Body, Terms], T], request: web.Request) -> T:
        """For a route that counts or fits a request, and generates nothing."""
        tenant = self.tenants.identify(request.headers)
        async with self._parsed(request, tenant) as call, call.model.admission.place(tenant):
            return await self._threads.run(function, call.body, self._terms(call, dry_run=True))

    def close(self) -> None:
        self._threads.close()

    @asynccontextmanager
    async def _parsed(self, request: web.Request, tenant: Tenant) -> AsyncIterator[_Call]:
        """The request counts as open, for a drain and for memory, until the block ends."""
        tenant.check_rate(time.monotonic())
        limits = self.fleet.config.limits
        with self._intake.room(limits.max_open_body_bytes) as take_room:
            async with self.drain.guard():
                # The parser holds the GIL, so a thread would spare the other streams nothing.
                body = parse_body(await read_body(request, limits.max_body_bytes, take_room))
                name, model = self.fleet.resolve(body.get("model", str))
                yield _Call(request, tenant, with_salted_media(body, tenant), name, model)

    async def _fit(self, api: Api, call: _Call) -> Job:
        body, tenant = call.body, call.tenant
        if (prepare := api.prepare) is None:
            return bypass(body, stamp(body, call.name, tenant))
        if api is RESPONSES and (previous := body.get("previous_response_id", str)) is not None:
            held = await self._stored.find(previous, tenant, call.request)
            prepare = partial(continue_response, held)
        return await self._threads.run(prepare, body, self._terms(call, dry_run=False))

    async def _route_and_relay(self, exchange: Exchange, call: _Call) -> web.StreamResponse:
        job, outcome = exchange.job, exchange.outcome
        call.tenant.charge(job.count.prompt_tokens if job.count else 0, time.monotonic())
        outcome.count, exchange.client.headers = job.count, job.headers()
        # Only the accounts need the pools, so they are worked out while the worker reads.
        asyncio.get_running_loop().call_later(_UNTIL_SENT_SECONDS, job.pools)
        response = await self._dispatcher.dispatch(exchange, call.model, call.name)
        self._stored.remember(outcome.response_id, call.tenant, outcome.worker)
        return response

    def _account(self, outcome: Outcome, tenant: Tenant, job: Job | None) -> None:
        try:
            if job and job.count and (model := self.fleet.models.get(outcome.model)):
                outcome.pools = job.pools()
                self._observe(outcome, job, model)
        finally:
            self._accounts.settle(outcome, tenant, time.monotonic())

    def _terms(self, call: _Call, *, dry_run: bool) -> Terms:
        headers, model = call.request.headers, call.model
        terms = terms_for(headers, call.body, call.tenant, call.name, model, self.fleet.config)
        if (config := terms.fitter.config.summaries) is None:
            return terms
        customer = Customer(model.name, config.model or model.name, terms.salt, terms.tenant)
        return replace(terms, shelf=self._summaries.shelf(customer, dry_run=dry_run))


async def _fail(client: Downstream, outcome: Outcome, cause: Exception) -> web.StreamResponse:
    error = as_api_error(cause)
    outcome.status, outcome.error = error.status, error.code
    return await client.fail(error)
