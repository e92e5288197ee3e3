"""The replies and errors that most of OpenAI's routes share, and the routes that need no more."""

import re
import time
from typing import Any

import msgspec

from budget.serving import check_template_kwargs
from gateway.base.errors import ApiError, invalid
from gateway.protocols.protocol import (
    ApiProtocol,
    Fields,
    ParsedEvent,
    encode_event,
    new_id,
    string_values,
)
from gateway.request.body import Body
from gateway.request.prepared import LocalReply, PreparedRequest
from gateway.workers.version import SALTS_POOLING
from router import Usage

_BY_LOAD_PATHS = (
    "/v1/embeddings",
    *("/rerank", "/v1/rerank", "/v2/rerank"),
    *("/score", "/v1/score"),
    *("/tokenize", "/detokenize"),
)


class TokenDetails(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int
    completion_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None


class ReplyError(msgspec.Struct):
    code: int | str | None = None

    @property
    def status(self) -> int:
        return self.code if isinstance(self.code, int) and 400 <= self.code <= 599 else 500


class _Choice(msgspec.Struct):
    finish_reason: str | None = None


class _Reply(msgspec.Struct):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    error: ReplyError | None = None


class OpenAiProtocol(ApiProtocol):
    # A search is five times as fast when every alternative starts with the same byte.
    event_filter = re.compile(rb':(?:(?<="usage":|"error":) ?\{| ?"(?:abort|length)"| ?\[DONE\])')
    opening = re.compile(rb'"delta": ?\{"role": ?"assistant", ?"content": ?""\}')
    output_text = string_values("content", "reasoning", "arguments", "text")
    abort_mark = re.compile(rb'"finish_reason": ?"abort"')
    limit_mark = re.compile(rb'"finish_reason": ?"length"')

    def decode_event(self, data: bytes) -> ParsedEvent:
        if data == b"[DONE]":
            return ParsedEvent(last=True)
        reply = msgspec.json.decode(data, type=_Reply)
        if reply.error:
            return ParsedEvent(error_status=reply.error.status)
        aborted = any(choice.finish_reason == "abort" for choice in reply.choices)
        if not reply.usage:
            return ParsedEvent(aborted=aborted)
        details = reply.usage.prompt_tokens_details or TokenDetails()
        usage = Usage(
            reply.usage.prompt_tokens, details.cached_tokens, reply.usage.completion_tokens or 0
        )
        return ParsedEvent(usage, only_usage=not reply.choices, aborted=aborted)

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


class ByLoad(OpenAiProtocol):
    """These routes are neither counted nor cut, and go to the least loaded worker."""

    salted_since = SALTS_POOLING

    def __init__(self, path: str) -> None:
        self.path = path
        self.runs_model = not path.endswith("tokenize")

    def text_bytes(self, data: bytes) -> int:
        return 0

    def prepare_uncounted(self, body: Body, overrides: Fields) -> PreparedRequest:
        # These routes render templates too, and a client's own could occupy a worker for good.
        if body.fields.get("chat_template") is not None:
            raise invalid("A request may not bring its own chat_template.", "chat_template")
        check_template_kwargs(body.get("chat_template_kwargs", dict) or {})
        return PreparedRequest(body, {**body.fields, **overrides})


BY_LOAD = tuple(map(ByLoad, _BY_LOAD_PATHS))
