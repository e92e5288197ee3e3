"""How an API words its errors, reports its usage and ends its streams."""

import re
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from gateway.errors import ApiError
from gateway.reporting.outcome import Usage


@dataclass(frozen=True, slots=True)
class Reading:
    """What a whole reply, or one event of a stream, says about itself."""

    usage: Usage | None = None
    only_usage: bool = False
    error_status: int | None = None
    last: bool = False
    response_id: str | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    """An assistant's reply that the gateway writes itself, in both forms. It used no tokens."""

    whole: dict[str, Any]
    stream: bytes


@dataclass(frozen=True)
class Dialect:
    error_body: Callable[[ApiError], dict[str, Any]]
    error_event: Callable[[ApiError], bytes]
    notable: re.Pattern[bytes]
    """Found in every event that is worth reading. The others are relayed unparsed."""
    reader: Callable[[bytes], Reading]
    answer: Callable[[str, Mapping[str, Any]], Answer]
    """Takes the text and the request."""
    preamble: re.Pattern[bytes] | None = None
    """Matches the events that a worker sends before it has run the prompt."""

    def read(self, data: bytes) -> Reading:
        """A reply that cannot be understood is still the client's, so this never fails."""
        try:
            return self.reader(data)
        except (ValueError, RecursionError):
            return Reading()


def event(payload: Mapping[str, Any]) -> bytes:
    """A server-sent event, named after its payload's type if it has one."""
    name = f"event: {payload['type']}\n" if "type" in payload else ""
    return b"%bdata: %b\n\n" % (name.encode(), msgspec.json.encode(payload))


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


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


def _read_openai(data: bytes) -> Reading:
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


def error_status(code: int | str | None) -> int:
    return code if isinstance(code, int) and 400 <= code <= 599 else 500


def _openai_error(error: ApiError) -> dict[str, Any]:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    fields = {"message": str(error), "type": kind, "param": error.param, "code": error.code}
    return {"error": {**fields, **error.details}}


def _openai_answer(text: str, request: Mapping[str, Any]) -> Answer:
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
    error_body=_openai_error,
    error_event=lambda error: event(_openai_error(error)),
    notable=re.compile(rb'"usage": ?\{|"error": ?\{|\[DONE\]'),
    reader=_read_openai,
    answer=_openai_answer,
)
