"""The replies that the gateway writes itself."""

from collections.abc import Mapping

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from budget import ContextOverflowError, InvalidRequestError
from gateway.base.errors import ApiError, invalid
from gateway.base.log import log
from gateway.protocols.dialect import Dialect
from gateway.protocols.messages.dialect import ANTHROPIC
from gateway.protocols.openai import OPENAI


def json_reply(
    payload: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    body = msgspec.json.encode(payload)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def error_reply(error: ApiError, dialect: Dialect) -> web.Response:
    seconds = error.retry_after_seconds
    headers = {"Retry-After": str(seconds)} if seconds else None
    return json_reply(dialect.error_body(error), error.status, headers)


def as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case InvalidRequestError():
            return invalid(str(error), error.param)
        case ContextOverflowError():
            counts = ("original_tokens", "prompt_tokens", "budget", "window")
            details = {name: getattr(error, name) for name in counts}
            code = "context_length_exceeded"
            return ApiError(400, code, str(error), param="messages", details=details)
        case web.HTTPNotFound() | web.HTTPMethodNotAllowed():
            return ApiError(error.status, "unknown_route", "The gateway has no such route.")
    log("internal_error", level="error", error=error)
    return ApiError(500, "internal_error", "The gateway failed. Its log says where.")


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Exception as error:  # noqa: BLE001 (the edge of a request)
        anthropic = request.path.startswith("/v1/messages")
        return error_reply(as_api_error(error), ANTHROPIC if anthropic else OPENAI)
