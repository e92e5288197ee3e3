"""A request's way through the gateway: parse, fit, route, relay, account."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

from aiohttp import web

from budget.errors import QuestionForUser
from gateway.api.attempt import Exchange
from gateway.api.body import Body, parse_body, read_body
from gateway.api.by_load import bypass
from gateway.api.dispatch import Dispatcher
from gateway.api.downstream import Downstream
from gateway.api.drain import Drain
from gateway.api.job import INLINE_BYTES, Api, Job
from gateway.api.replies import as_api_error
from gateway.api.responses.api import RESPONSES, continue_response
from gateway.api.responses.stored import StoredResponses
from gateway.api.terms import Terms, stamp, terms_for
from gateway.reporting.account import Accounts
from gateway.reporting.outcome import Outcome
from gateway.summaries.shelves import Summaries
from gateway.summaries.writer import Customer
from gateway.tenants.directory import Directory
from gateway.tenants.tenant import Tenant
from gateway.workers.fleet import Fleet
from gateway.workers.model import Model

COUNTING_THREADS = 2
WAITING_THREADS = 32

T = TypeVar("T")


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
        self._counting = ThreadPoolExecutor(COUNTING_THREADS)
        self._waiting = ThreadPoolExecutor(WAITING_THREADS)

    async def generate(self, api: Api, request: web.Request) -> web.StreamResponse:
        outcome, client = Outcome(api.path, time.monotonic()), Downstream(request, api.dialect)
        tenant, job, model = Tenant(), None, None
        try:
            async with self.drain.guard():
                tenant = self.tenants.identify(request.headers)
                tenant.check_rate(time.monotonic())
                body = await self._parse(request)
                name, model = self.fleet.resolve(body.get("model", str))
                outcome.model, outcome.prices = model.name, model.config.prices
                if (seconds := self.fleet.config.heartbeat_seconds) and body.get("stream", bool):
                    client.keep_alive(seconds)
                async with model.admission.place(tenant):
                    job = await self._job(api, request, body, tenant, name, model)
                    tenant.charge(job.count.prompt_tokens if job.count else 0, time.monotonic())
                    outcome.count, client.headers = job.count, job.headers()
                    exchange = Exchange(api, client, job, outcome)
                    response = await self._dispatcher.dispatch(exchange, model, name)
                self._stored.remember(outcome.response_id, tenant, outcome.worker)
                return await client.finish(response)
        except QuestionForUser as question:
            outcome.status, outcome.error = 200, "question_for_user"
            return await client.answer(question.text, {**body.fields, "model": name})
        except Exception as cause:  # noqa: BLE001 (the edge of a request)
            return await _fail(client, outcome, cause)
        finally:
            client.close()
            outcome.pools = job.pools() if job else {}
            if job and job.count and model:
                self._observe(outcome, job, model)
            self._accounts.settle(outcome, tenant, time.monotonic())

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
            self._accounts.settle(outcome, tenant, time.monotonic())

    async def inspect(self, function: Callable[[Body, Terms], T], request: web.Request) -> T:
        """For a route that counts or fits a request, and generates nothing."""
        async with self.drain.guard():
            tenant = self.tenants.identify(request.headers)
            tenant.check_rate(time.monotonic())
            body = await self._parse(request)
            name, model = self.fleet.resolve(body.get("model", str))
            async with model.admission.place(tenant):
                terms = terms_for(request.headers, body, tenant, name, model, self.fleet.config)
                return await self._prepare(
                    function, body, self._shelved(terms, model, dry_run=True)
                )

    def close(self) -> None:
        for threads in (self._counting, self._waiting):
            threads.shutdown(wait=False, cancel_futures=True)

    async def _job(
        self, api: Api, request: web.Request, body: Body, tenant: Tenant, name: str, model: Model
    ) -> Job:
        if (prepare := api.prepare) is None:
            return bypass(body, stamp(body, name, tenant))
        if api is RESPONSES and (previous := body.get("previous_response_id", str)) is not None:
            prepare = partial(continue_response, await self._stored.find(previous, tenant, request))
        terms = terms_for(request.headers, body, tenant, name, model, self.fleet.config)
        return await self._prepare(prepare, body, self._shelved(terms, model, dry_run=False))

    def _shelved(self, terms: Terms, model: Model, dry_run: bool) -> Terms:
        if (config := terms.fitter.config.summaries) is None:
            return terms
        customer = Customer(model.name, config.model or model.name, terms.salt, terms.tenant)
        return replace(terms, shelf=self._summaries.shelf(customer, dry_run=dry_run))

    async def _parse(self, request: web.Request) -> Body:
        raw = await read_body(request, self.fleet.config.limits.max_body_bytes)
        if len(raw) <= INLINE_BYTES:
            return parse_body(raw)
        return await asyncio.wrap_future(self._counting.submit(parse_body, raw))

    async def _prepare(self, function: Callable[[Body, Terms], T], body: Body, terms: Terms) -> T:
        if len(body.raw) <= INLINE_BYTES and not terms.blocking:
            return function(body, terms)
        threads = self._waiting if terms.blocking else self._counting
        return await asyncio.wrap_future(threads.submit(function, body, terms))


async def _fail(client: Downstream, outcome: Outcome, cause: Exception) -> web.StreamResponse:
    error = as_api_error(cause)
    outcome.status, outcome.error = error.status, error.code
    return await client.fail(error)
