"""How the Messages API words its errors, its usage and its replies."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from gateway.base.errors import ApiError
from gateway.protocols.dialect import Answer, Dialect, Reading, event, new_id
from router import Usage

_KINDS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
_STATUSES = {kind: status for status, kind in _KINDS.items()} | {"BadRequestError": 400}


class _Usage(msgspec.Struct):
    input_tokens: int
    output_tokens: int = 0
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _Error(msgspec.Struct):
    type: str = ""


class _Reply(msgspec.Struct):
    """A whole message, or an event, which may hold one."""

    type: str = ""
    usage: _Usage | None = None
    error: _Error | None = None
    message: "_Reply | None" = None


def _read(data: bytes) -> Reading:
    reply = msgspec.json.decode(data, type=_Reply)
    if reply.error:
        return Reading(error_status=_STATUSES.get(reply.error.type, 500))
    if not (usage := (reply.message or reply).usage):
        return Reading(last=reply.type == "message_stop")
    # Here `input_tokens` leaves out what was read from the cache or written to it.
    cached, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
    prompt_tokens = usage.input_tokens + (cached or 0) + (written or 0)
    return Reading(Usage(prompt_tokens, cached, usage.output_tokens))


def _error(error: ApiError) -> dict[str, Any]:
    kind = _KINDS.get(error.status, _KINDS[400] if error.status < 500 else "api_error")
    message = str(error)
    if error.code == "context_length_exceeded":
        # This API's clients recognise an overflow, and start to compact, by these words.
        tokens, budget = error.details["prompt_tokens"], error.details["budget"]
        message = f"prompt is too long: {tokens} tokens > {budget} maximum. {message}"
    details = {"error_code": error.code, **error.details}
    return {"type": "error", "error": {"type": kind, "message": message, "details": details}}


def _answer(text: str, request: Mapping[str, Any]) -> Answer:
    usage = {"input_tokens": 0, "output_tokens": 0}
    stop = {"stop_reason": "end_turn", "stop_sequence": None}
    about = {"id": new_id("msg_"), "type": "message", "role": "assistant"}
    message = {**about, "model": request["model"], "content": [], **stop, "usage": usage}
    events: list[dict[str, Any]] = [
        {"type": "message_start", "message": {**message, "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]
    whole = {**message, "content": [{"type": "text", "text": text}]}
    return Answer(whole, b"".join(map(event, events)))


ANTHROPIC = Dialect(
    error_body=_error,
    error_event=lambda error: event(_error(error)),
    notable=re.compile(rb'"usage": ?\{|"error": ?\{|"message_stop"'),
    reader=_read,
    answer=_answer,
)
