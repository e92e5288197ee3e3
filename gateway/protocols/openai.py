"""The dialect of Chat Completions, which the other routes of OpenAI's API share."""

import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from gateway.base.errors import ApiError
from gateway.protocols.dialect import Answer, Dialect, Reading, error_status, event, new_id
from router import Usage


class _Details(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


class _Error(msgspec.Struct):
    code: int | str | None = None


class _Reply(msgspec.Struct):
    choices: list[msgspec.Raw] = []
    usage: _Usage | None = None
    error: _Error | None = None


def _read(data: bytes) -> Reading:
    if data == b"[DONE]":
        return Reading(last=True)
    reply = msgspec.json.decode(data, type=_Reply)
    if reply.error:
        return Reading(error_status=error_status(reply.error.code))
    if not reply.usage:
        return Reading()
    details = reply.usage.prompt_tokens_details or _Details()
    usage = Usage(
        reply.usage.prompt_tokens, details.cached_tokens, reply.usage.completion_tokens or 0
    )
    return Reading(usage, only_usage=not reply.choices)


def _error(error: ApiError) -> dict[str, Any]:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    fields = {"message": str(error), "type": kind, "param": error.param, "code": error.code}
    return {"error": {**fields, **error.details}}


def _answer(text: str, request: Mapping[str, Any]) -> Answer:
    about = {"id": new_id("chatcmpl-"), "created": int(time.time()), "model": request["model"]}
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "logprobs": None, "finish_reason": "stop"}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    chunks: list[dict[str, Any]] = [
        {"choices": [{**choice, "delta": message, "finish_reason": None}]},
        {"choices": [{**choice, "delta": {}}]},
    ]
    options = request.get("stream_options")
    if isinstance(options, dict) and options.get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [event({**about, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    whole = {"object": "chat.completion", "choices": [{**choice, "message": message}]}
    return Answer({**about, **whole, "usage": usage}, b"".join([*events, b"data: [DONE]\n\n"]))


OPENAI = Dialect(
    error_body=_error,
    error_event=lambda error: event(_error(error)),
    notable=re.compile(rb'"usage": ?\{|"error": ?\{|\[DONE\]'),
    reader=_read,
    answer=_answer,
)
