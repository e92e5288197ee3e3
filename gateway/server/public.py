"""The public port. Only the routes listed here exist: nothing else reaches a worker."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiohttp import web

from gateway.base.errors import ApiError
from gateway.models.sides import heaviest_side, usable_sides
from gateway.pipeline.handler import Handler
from gateway.pipeline.stored import StoredCall
from gateway.protocols.budget_report import budget_report
from gateway.protocols.chat import CHAT
from gateway.protocols.compaction import compaction_refused
from gateway.protocols.completions import COMPLETIONS
from gateway.protocols.messages.protocol import MESSAGES
from gateway.protocols.openai import BY_LOAD
from gateway.protocols.protocol import ApiProtocol
from gateway.protocols.responses.protocol import RESPONSES
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.request.ids import REQUEST_ID_HEADER, choose_request_id
from gateway.server.cors import Cors
from gateway.server.drain import Drain
from gateway.server.incoming import HttpRequest
from gateway.server.limit_headers import limit_headers
from gateway.server.replies import errors_as_json, json_response, response
from gateway.server.sink import HttpSink
from gateway.tenants.tenant import Tenant

PROTOCOLS = (CHAT, COMPLETIONS, MESSAGES, RESPONSES, *BY_LOAD)
DRY_RUNS = {"/v1/budget": budget_report, "/v1/messages/count_tokens": MESSAGES.count_tokens}
STORED_RESPONSE_ROUTES = {"/v1/responses/{id}": "GET", "/v1/responses/{id}/cancel": "POST"}
_REQUEST_ID = web.RequestKey("request_id", str)


class PublicApi:
    def __init__(self, handler: Handler, drain: Drain) -> None:
        self._handler = handler
        self._drain = drain

    def app(self) -> web.Application:
        cors = Cors(self._handler.config)
        app = web.Application(middlewares=[errors_as_json, cors.check_origin])
        app.on_response_prepare.extend((cors.add_headers, self._send_limits))
        app.on_response_prepare.extend((self._drain.close_connection, _send_request_id))
        for protocol in PROTOCOLS:
            app.router.add_post(protocol.path, partial(self._generate, protocol))
        app.router.add_post(f"{RESPONSES.path}/compact", self._refuse_compaction)
        for route, method in STORED_RESPONSE_ROUTES.items():
            app.router.add_route(method, route, partial(self._stored_response, route))
        for route, report in DRY_RUNS.items():
            app.router.add_post(route, partial(self._dry_run, route, report))
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/v1/models/{id:.+}", self._model)
        return app

    async def _generate(self, protocol: ApiProtocol, request: web.Request) -> web.StreamResponse:
        sink = HttpSink(request, protocol)
        try:
            await self._handler.generate(protocol, self._incoming(request), sink, _id(request))
        finally:
            sink.stop_heartbeat()
        return sink.response

    async def _stored_response(self, route: str, request: web.Request) -> web.StreamResponse:
        call = StoredCall(request.match_info["id"], request.method, request.path_qs)
        sink = HttpSink(request, RESPONSES)
        await self._handler.stored_response(
            route, call, self._incoming(request), sink, _id(request)
        )
        return sink.response

    async def _dry_run(
        self, route: str, report: Callable[[Body, RequestContext], object], request: web.Request
    ) -> web.Response:
        reply = await self._handler.dry_run(route, report, self._incoming(request), _id(request))
        return response(reply)

    async def _refuse_compaction(self, request: web.Request) -> web.Response:
        with self._handler.answering(request.path, _id(request), request.headers):
            raise compaction_refused()

    async def _models(self, request: web.Request) -> web.Response:
        with self._handler.answering(request.path, _id(request), request.headers) as outcome:
            return json_response({"object": "list", "data": self._cards(outcome.tenant)})

    async def _model(self, request: web.Request) -> web.Response:
        with self._handler.answering("/v1/models/{id}", _id(request), request.headers) as outcome:
            name = request.match_info["id"]
            if card := next((c for c in self._cards(outcome.tenant) if c["id"] == name), None):
                return json_response(card)
            message = f"The model {name[:200]!r} does not exist."
            raise ApiError(404, "model_not_found", message, param="model")

    async def _send_limits(self, request: web.Request, response: web.StreamResponse) -> None:
        with suppress(ApiError):  # the caller is unknown
            tenant = self._handler.tenants.identify(request.headers)
            for_anthropic = request.path.startswith(MESSAGES.path)
            response.headers.update(limit_headers(tenant, for_anthropic=for_anthropic))

    def _cards(self, tenant: Tenant) -> list[dict[str, object]]:
        models, config = self._handler.registry.names, self._handler.config.current
        cards: list[dict[str, object]] = []
        for name in sorted({*models, *config.aliases}):
            if (target := config.plain_aliases.get(name, name)) in config.weighted_aliases:
                weights = usable_sides(config, target, tenant)
            else:
                weights = {target: 1} if tenant.may_use(target) else {}
            if not (sides := {side: w for side, w in weights.items() if w and side in models}):
                continue
            main = heaviest_side(sides)
            windows = (models[side].prompts.window(tenant.name) for side in sides)
            cards.append(
                {
                    "id": name,
                    "object": "model",
                    "created": 0,
                    "owned_by": "warmgate",
                    "root": models[main].prompts.root,
                    "parent": models[main].name if models[main].is_lora_adapter(main) else None,
                    "max_model_len": min(filter(None, windows), default=None),
                }
            )
        return cards

    def _incoming(self, request: web.Request) -> HttpRequest:
        return HttpRequest(request, self._handler.config.current, self._drain)


def _id(request: web.Request) -> str:
    if (request_id := request.get(_REQUEST_ID)) is None:
        request_id = request[_REQUEST_ID] = choose_request_id(request.headers)
    return request_id


async def _send_request_id(request: web.Request, response: web.StreamResponse) -> None:
    response.headers[REQUEST_ID_HEADER] = _id(request)
