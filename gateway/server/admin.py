"""The admin port: probes, metrics, status, usage, recent requests and cordons."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from yarl import URL

from gateway.base.errors import ApiError, invalid
from gateway.base.log import log
from gateway.config import LiveConfig
from gateway.dashboard.pages.render import render
from gateway.dashboard.service_view import ServiceView
from gateway.dashboard.usage import UsageView
from gateway.metrics.series import Metrics
from gateway.models.registry import Registry
from gateway.request.body import parse_body
from gateway.server.drain import Drain
from gateway.server.incoming import read_body
from gateway.server.replies import errors_as_json, json_response
from gateway.tenants.auth import Authenticator, unauthorized
from gateway.usage.report import Days
from gateway.usage.store import StoreError

MAX_BODY_BYTES = 4096
OPEN_PATHS = ("/healthz", "/readyz", "/metrics")
LOCAL_ADDRESSES = ("127.0.0.1", "::1")
"""Not all of 127/8: a service mesh's sidecar brings other hosts' calls from 127.0.0.6."""
LOCAL_HOSTS = ("localhost", "0.0.0.0", "::", *LOCAL_ADDRESSES)
"""Any site can point its own name at 127.0.0.1, and so read this port from a local browser."""


@dataclass(frozen=True)
class AdminApi:
    config: LiveConfig
    keys: Authenticator
    registry: Registry
    metrics: Metrics
    view: ServiceView
    usage: UsageView
    drain: Drain
    public_url: Callable[[], str]
    share_cordons: Callable[[], Awaitable[bool]] | None

    def app(self) -> web.Application:
        @web.middleware
        async def authorized(request: web.Request, handler: Handler) -> web.StreamResponse:
            if refusal := self._refusal(request):
                log("admin_refused", level="warning", status=refusal.status, address=request.remote)
                raise refusal
            return await handler(request)

        app = web.Application(middlewares=[errors_as_json, authorized])
        app.router.add_get("/", self._page)
        app.router.add_get("/healthz", self._alive)
        app.router.add_get("/readyz", self._ready)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/status", self._status)
        app.router.add_get("/status/view", self._view)
        app.router.add_get("/usage", self._usage)
        recent = self.view
        app.router.add_get("/requests/{id:.+}", partial(self._recent, "request", recent.request))
        app.router.add_get(
            "/conversations/{id:.+}", partial(self._recent, "conversation", recent.conversation)
        )
        app.router.add_post("/workers/cordon", partial(self._cordon, True))
        app.router.add_post("/workers/uncordon", partial(self._cordon, False))
        return app

    async def _alive(self, _: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def _ready(self, _: web.Request) -> web.Response:
        if self.drain.begun:
            return web.Response(status=503, text="draining\n")
        if self.registry.ready:
            return web.Response(text="ready\n")
        return web.Response(status=503, text="no worker is ready\n")

    async def _scrape(self, _: web.Request) -> web.Response:
        page = generate_latest(self.metrics.registry)
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _status(self, request: web.Request) -> web.Response:
        return json_response(await self.view.status())

    async def _usage(self, request: web.Request) -> web.Response:
        try:
            days = Days.parse(request.query.get("from"), request.query.get("to"))
        except ValueError as error:
            raise invalid(f"{error}.") from None
        try:
            return json_response(await self.usage.ledger.report(days))
        except StoreError as error:
            message = f"The usage store failed: {error}"
            raise ApiError(503, "store_down", message, retry_after_seconds=1) from None

    async def _page(self, _: web.Request) -> web.Response:
        """The page holds no data: its script fetches the view."""
        return web.Response(text=render("status.html"), content_type="text/html")

    async def _view(self, request: web.Request) -> web.Response:
        # The address that the gateway listens on, such as 0.0.0.0, may be of no use to a client.
        client_url = URL(self.public_url()).with_host(request.url.host or "localhost")
        view = await self.view.html(request.query.get("find", ""), str(client_url))
        return web.Response(text=view, content_type="text/html")

    async def _recent(
        self, kind: str, find: Callable[[str], Awaitable[object]], request: web.Request
    ) -> web.Response:
        if found := await find(request.match_info["id"]):
            return json_response(found)
        message = "No open or recent request has this id."
        raise ApiError(404, f"{kind}_not_found", message)

    async def _cordon(self, cordoned: bool, request: web.Request) -> web.Response:
        if "origin" in request.headers:  # any site can make an operator's browser send a POST
            raise ApiError(403, "forbidden", "This call is not for web pages.")
        url = parse_body(await read_body(request, MAX_BODY_BYTES)).get("url", str)
        if url is None:
            raise invalid("Give the worker's url, as /status shows it.", "url")
        if (worker := self.registry.workers.get(url.rstrip("/"))) is None:
            raise ApiError(404, "worker_not_found", "No worker has this url.", param="url")
        self.registry.cordon(worker, cordoned)
        state: dict[str, object] = {"url": worker.url, "cordoned": cordoned}
        if self.share_cordons:
            state["shared"] = await self.share_cordons()
        rows = (await self.view.status())["workers"]
        state["in_flight"] = sum(r.get("in_flight", 0) for r in rows if r["url"] == worker.url)
        return json_response(state)

    def _refusal(self, request: web.Request) -> ApiError | None:
        if request.path in OPEN_PATHS:
            return None
        if self.config.current.admin_key:
            # The page holds no data, and asks for the key.
            if request.path != "/" and not self.keys.is_admin(request.headers):
                return unauthorized("This call needs the admin key.")
        elif request.remote not in LOCAL_ADDRESSES or request.url.host not in LOCAL_HOSTS:
            message = (
                "Only 127.0.0.1 and ::1 may call this, by that address or as localhost. "
                "To allow others, set admin_key."
            )
            return ApiError(403, "forbidden", message)
        return None
