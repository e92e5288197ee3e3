"""The public port. Only the routes listed here exist: nothing else reaches a worker."""

from collections.abc import Callable
from functools import partial

from aiohttp import web

from gateway.pipeline.pipeline import Pipeline
from gateway.protocols.budget_report import budget_report
from gateway.protocols.by_load import BY_LOAD
from gateway.protocols.chat import CHAT
from gateway.protocols.completions import COMPLETIONS
from gateway.protocols.messages.api import MESSAGES, count_tokens
from gateway.protocols.responses.api import RESPONSES
from gateway.request.body import Body
from gateway.request.context import Terms
from gateway.server.replies import errors_as_json, json_reply

APIS = (CHAT, COMPLETIONS, MESSAGES, RESPONSES, *BY_LOAD)
STORED = {"/v1/responses/{id}": "GET", "/v1/responses/{id}/cancel": "POST"}


def public_app(pipeline: Pipeline) -> web.Application:
    app = web.Application(middlewares=[errors_as_json])
    app.on_response_prepare.append(pipeline.drain.send_away)
    for api in APIS:
        app.router.add_post(api.path, partial(pipeline.generate, api))
    for route, method in STORED.items():
        app.router.add_route(method, route, partial(pipeline.recall, route))
    app.router.add_post("/v1/budget", partial(_report, pipeline, budget_report))
    app.router.add_post("/v1/messages/count_tokens", partial(_report, pipeline, count_tokens))
    app.router.add_get("/v1/models", partial(_models, pipeline))
    return app


async def _report(
    pipeline: Pipeline, report: Callable[[Body, Terms], object], request: web.Request
) -> web.Response:
    return json_reply(await pipeline.inspect(report, request))


async def _models(pipeline: Pipeline, request: web.Request) -> web.Response:
    pipeline.tenants.identify(request.headers)
    fleet = pipeline.fleet
    names = {name: name for name in fleet.names} | fleet.config.aliases
    cards = [
        {
            "id": name,
            "object": "model",
            "created": 0,
            "owned_by": "warmgate",
            "root": model.root,
            "parent": model.name if model.is_adapter(served) else None,
            "max_model_len": model.fitter and model.fitter.window,
        }
        for name, served in sorted(names.items())
        if (model := fleet.names.get(served))
    ]
    return json_reply({"object": "list", "data": cards})
