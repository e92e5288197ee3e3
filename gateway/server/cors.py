"""Only the web pages of `cors_origins` may call the public port."""

from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from gateway.base.errors import ApiError
from gateway.config import LiveConfig
from gateway.tenants.auth import given_key

PREFLIGHT_SECONDS = 600


@dataclass(frozen=True)
class Cors:
    config: LiveConfig

    @web.middleware
    async def check_origin(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if (origin := request.headers.get("origin")) is None:
            return await handler(request)
        is_preflight = request.method == "OPTIONS"
        if origin in self.config.current.cors_origins:
            return _preflight_reply(request) if is_preflight else await handler(request)
        if is_preflight or _needs_no_preflight(request):
            raise ApiError(403, "forbidden", "This page's origin is not in cors_origins.")
        return await handler(request)

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        if origins := self.config.current.cors_origins:
            response.headers["Vary"] = "Origin"
            if (origin := request.headers.get("origin")) in origins:
                response.headers["Access-Control-Allow-Origin"] = str(origin)
                response.headers["Access-Control-Expose-Headers"] = "*"


def _preflight_reply(request: web.Request) -> web.Response:
    # The wildcard does not cover `authorization`.
    asked = request.headers.get("access-control-request-headers", "")
    headers = {
        "Access-Control-Allow-Methods": "GET, POST",
        "Access-Control-Allow-Headers": asked if asked.isascii() else "",
        "Access-Control-Max-Age": str(PREFLIGHT_SECONDS),
    }
    return web.Response(status=204, headers=headers)


def _needs_no_preflight(request: web.Request) -> bool:
    """Whether any site could have made a browser send this, and so run a prompt.

    Desktop apps and pages behind the same proxy send an origin too, with JSON or with a key.
    """
    is_plain = request.content_type != "application/json" and not given_key(request.headers)
    return request.method == "POST" and is_plain
