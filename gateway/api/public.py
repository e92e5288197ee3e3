"""The public port. Only the routes listed here exist: nothing else reaches a worker."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from gateway.api.attempt import Exchange
from gateway.api.body import Body, parse_body, read_body
from gateway.api.budget_report import budget_report
from gateway.api.chat import CHAT
from gateway.api.completions import COMPLETIONS
from gateway.api.dialect import OPENAI
from gateway.api.dispatch import Dispatcher
from gateway.api.job import INLINE_BYTES, Api
from gateway.api.replies import as_api_error, error_reply, json_reply
from gateway.api.terms import terms_for
from gateway.config import Config
from gateway.reporting.account import account
from gateway.reporting.metrics import Metrics
from gateway.reporting.outcome import Outcome
from gateway.workers.fleet import Fleet

T = TypeVar("T")


class PublicApi:
    def __init__(
        self,
        config: Config,
        fleet: Fleet,
        dispatcher: Dispatcher,
        metrics: Metrics,
        threads: Executor,
    ) -> None:
        self._config = config
        self._fleet = fleet
        self._dispatcher = dispatcher
        self._metrics = metrics
        self._threads = threads

    def app(self) -> web.Application:
        app = web.Application(middlewares=[_errors_as_json])
        app.add_routes([web.post(a.path, partial(self._generate, a)) for a in (CHAT, COMPLETIONS)])
        app.add_routes([web.post("/v1/budget", self._budget), web.get("/v1/models", self._models)])
        return app

    async def _generate(self, api: Api, request: web.Request) -> web.StreamResponse:
        outcome = Outcome(api.path, time.monotonic())
        job = None
        try:
            body = await self._parse(request)
            name = body.get("model", str)
            model = self._fleet.model(name)
            outcome.model = model.name
            terms = terms_for(request, body, model, self._config)
            job = await self._work(len(body.raw), api.prepare, body, terms)
            outcome.count = job.count
            exchange = Exchange(api, request, job, outcome)
            response = await self._dispatcher.dispatch(exchange, model, name or model.name)
            return await _finish(request, response)
        except Exception as cause:  # noqa: BLE001 (the edge of a request)
            error = as_api_error(cause)
            outcome.status, outcome.error = error.status, error.code
            return error_reply(error, api.dialect)
        finally:
            outcome.pools = job.pools() if job else {}
            account(outcome, self._metrics, time.monotonic())

    async def _budget(self, request: web.Request) -> web.Response:
        body = await self._parse(request)
        terms = terms_for(request, body, self._fleet.model(body.get("model", str)), self._config)
        return json_reply(await self._work(len(body.raw), budget_report, body, terms))

    async def _models(self, _: web.Request) -> web.Response:
        cards = [
            {
                "id": name,
                "object": "model",
                "created": 0,
                "owned_by": "warmgate",
                "root": model.root,
                "parent": model.name if model.is_adapter(name) else None,
                "max_model_len": model.fitter and model.fitter.window,
            }
            for name, model in sorted(self._fleet.names.items())
        ]
        return json_reply({"object": "list", "data": cards})

    async def _parse(self, request: web.Request) -> Body:
        raw = await read_body(request, self._config.limits.max_body_bytes)
        return await self._work(len(raw), parse_body, raw)

    async def _work(self, size: int, function: Callable[..., T], *arguments: object) -> T:
        if size <= INLINE_BYTES:
            return function(*arguments)
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)


async def _finish(request: web.Request, response: web.StreamResponse) -> web.StreamResponse:
    """Sends the rest of the reply now, so that the client does not wait for the accounting."""
    with suppress(ConnectionError):
        await response.prepare(request)
        await response.write_eof()
    return response


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Exception as error:  # noqa: BLE001 (the edge of a request)
        return error_reply(as_api_error(error), OPENAI)
