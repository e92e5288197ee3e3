"""The public port. Only the routes listed here exist: nothing else reaches a worker."""

from functools import partial

from aiohttp import web

from gateway.api.budget_report import budget_report
from gateway.api.chat import CHAT
from gateway.api.completions import COMPLETIONS
from gateway.api.pipeline import Pipeline
from gateway.api.replies import errors_as_json, json_reply

APIS = (CHAT, COMPLETIONS)


def public_app(pipeline: Pipeline) -> web.Application:
    app = web.Application(middlewares=[errors_as_json])
    app.on_response_prepare.append(pipeline.drain.send_away)
    for api in APIS:
        app.router.add_post(api.path, partial(pipeline.generate, api))
    app.router.add_post("/v1/budget", partial(_budget, pipeline))
    app.router.add_get("/v1/models", partial(_models, pipeline))
    return app


async def _budget(pipeline: Pipeline, request: web.Request) -> web.Response:
    return json_reply(await pipeline.inspect(budget_report, request))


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
