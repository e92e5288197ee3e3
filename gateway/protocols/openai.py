"""The replies and errors of Chat Completions, which most of OpenAI's other routes share."""

import re
import time
from typing import Any

import msgspec

from gateway.base.errors import ApiError
from gateway.protocols.protocol import (
    ApiProtocol,
    Fields,
    ParsedEvent,
    encode_event,
    error_status,
    new_id,
)
from gateway.request.prepared import LocalReply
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


class OpenAiProtocol(ApiProtocol):
    event_filter = re.compile(rb'"usage": ?\{|"error": ?\{|\[DONE\]')

    def decode_event(self, data: bytes) -> ParsedEvent:
        if data == b"[DONE]":
            return ParsedEvent(last=True)
        reply = msgspec.json.decode(data, type=_Reply)
        if reply.error:
            return ParsedEvent(error_status=error_status(reply.error.code))
        if not reply.usage:
            return ParsedEvent()
        details = reply.usage.prompt_tokens_details or _Details()
        usage = Usage(
            reply.usage.prompt_tokens, details.cached_tokens, reply.usage.completion_tokens or 0
        )
        return ParsedEvent(usage, only_usage=not reply.choices)

    def error_body(self, error: ApiError) -> dict[str, Any]:
        return openai_error(error)

    def local_reply(self, text: str, request: Fields) -> LocalReply:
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
        events = [
            encode_event({**about, "object": "chat.completion.chunk", **chunk}) for chunk in chunks
        ]
        whole = {"object": "chat.completion", "choices": [{**choice, "message": message}]}
        return LocalReply(
            {**about, **whole, "usage": usage}, b"".join([*events, b"data: [DONE]\n\n"])
        )


def openai_error(error: ApiError) -> dict[str, Any]:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    fields = {"message": str(error), "type": kind, "param": error.param, "code": error.code}
    return {"error": {**fields, **error.details}}
