"""Whole replies and errors, as aiohttp responses."""

from aiohttp import web
from aiohttp.typedefs import Handler

from gateway.base.errors import ApiError
from gateway.protocols.chat import CHAT
from gateway.protocols.errors import as_api_error
from gateway.protocols.messages.protocol import MESSAGES
from gateway.protocols.protocol import json_reply
from gateway.request.outcome import HttpReply


def response(reply: HttpReply) -> web.Response:
    return web.Response(body=reply.body, status=reply.status, headers=reply.headers)


def json_response(payload: object) -> web.Response:
    return response(json_reply(payload))


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as cause:
        error = ApiError(cause.status, "unknown_route", "The gateway has no such route.")
    except Exception as cause:  # noqa: BLE001 (the edge of a request)
        error = as_api_error(cause)
    protocol = MESSAGES if request.path.startswith(MESSAGES.path) else CHAT
    return response(protocol.error_reply(error))
