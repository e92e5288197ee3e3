"""The admin port: probes, metrics and status."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gateway.api.replies import json_reply
from gateway.reporting.metrics import Metrics
from gateway.reporting.status import status
from gateway.workers.fleet import Fleet


class AdminApi:
    def __init__(self, fleet: Fleet, metrics: Metrics) -> None:
        self._fleet = fleet
        self._metrics = metrics

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/healthz", self._alive)
        app.router.add_get("/readyz", self._ready)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/status", self._status)
        return app

    async def _alive(self, _: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def _ready(self, _: web.Request) -> web.Response:
        if self._fleet.ready:
            return web.Response(text="ready\n")
        return web.Response(status=503, text="no worker is ready\n")

    async def _scrape(self, _: web.Request) -> web.Response:
        page = generate_latest(self._metrics.registry)
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _status(self, _: web.Request) -> web.Response:
        return json_reply(status(self._fleet, self._metrics))
