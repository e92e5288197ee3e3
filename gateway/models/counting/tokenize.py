"""A worker's `POST /tokenize` gives the token ids of a chat or a text."""

import asyncio
from array import array
from typing import Any

import aiohttp
import msgspec

from budget.serving import ChatRequest
from gateway.workers.connections import Connections, describe_failure

TOKENIZE_SECONDS = 30
_FIELDS = (
    *("tools", "documents", "response_format", "reasoning_effort", "chat_template_kwargs"),
    *("add_generation_prompt", "continue_final_message", "add_special_tokens"),
)


class NoAnswerError(Exception):
    """The worker is unreachable, or has no `/tokenize` route."""


class RefusedError(Exception):
    """The worker rejects the request. The message is the worker's, and may quote the prompt."""

    def __init__(self, message: str, param: str | None) -> None:
        super().__init__(message)
        self.param = param
        self.too_long = param in ("input_tokens", "input_text")


class _Error(msgspec.Struct):
    message: str = ""
    param: str | None = None


class _Reply(msgspec.Struct):
    tokens: list[int] | None = None
    error: _Error | None = None


async def tokenize(connections: Connections, worker: str, body: bytes) -> "array[int]":
    try:
        async with (
            asyncio.timeout(TOKENIZE_SECONDS),
            await connections.send(f"{worker}/tokenize", body, {}) as response,
        ):
            status, raw = response.status, await response.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise NoAnswerError(describe_failure(error)) from None
    try:
        reply = msgspec.json.decode(raw, type=_Reply)
        if status == 200 and reply.tokens:
            return array("I", reply.tokens)
    except (msgspec.DecodeError, OverflowError):
        reply = _Reply()
    if status == 400 and reply.error:
        raise RefusedError(reply.error.message, reply.error.param)
    raise NoAnswerError(f"/tokenize answered {status} with no tokens")


def chat_body(request: ChatRequest, *, repeat_in_kwargs: bool = True) -> bytes:
    """Build a body that `/tokenize` renders as the chat route would. It must have no media.

    vLLM 0.32 reads `documents` and `reasoning_effort` only from the template's kwargs here.
    """
    body = {name: request[name] for name in _FIELDS if request.get(name) not in (None, [])}
    body["messages"] = [_with_newer_names(message) for message in request["messages"]]
    repeated = {name: body[name] for name in ("documents", "reasoning_effort") if name in body}
    if repeated and repeat_in_kwargs:
        effort = repeated.get("reasoning_effort")
        implied = {} if effort is None else {"enable_thinking": effort != "none"}
        body["chat_template_kwargs"] = implied | body.get("chat_template_kwargs", {}) | repeated
    return msgspec.json.encode(body)


def text_body(text: str, add_special_tokens: bool) -> bytes:
    return msgspec.json.encode({"prompt": text, "add_special_tokens": add_special_tokens})


def _with_newer_names(message: dict[str, Any]) -> dict[str, Any]:
    if message.get("reasoning") is None and message.get("reasoning_content") is not None:
        return message | {"reasoning": message["reasoning_content"]}
    return message
