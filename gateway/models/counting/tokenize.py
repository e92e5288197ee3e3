"""A worker's `POST /tokenize` gives the token ids of a chat or a text."""

import asyncio
from array import array

import aiohttp
import msgspec

from budget.serving import ChatRequest, Json
from gateway.workers.connections import Connections, describe_failure

TOKENIZE_SECONDS = 30
_FIELDS = (
    *("tools", "documents", "response_format", "reasoning_effort", "chat_template_kwargs"),
    *("add_generation_prompt", "continue_final_message", "add_special_tokens"),
)
_OTHER_TEXT_TYPES = ("input_text", "output_text")
_MISTRAL_ID_CHARS = 9


class NoAnswerError(Exception):
    """The worker is unreachable, or has no `/tokenize` route."""


class RefusedError(Exception):
    """The worker cannot tokenize this request, though it may still generate from it."""

    def __init__(self, param: str | None) -> None:
        super().__init__(param)
        self.too_long = param in ("input_tokens", "input_text")


class _Error(msgspec.Struct):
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
    if status in (400, 500) and reply.error:  # 500 is an exception in the model's renderer
        raise RefusedError(reply.error.param)
    raise NoAnswerError(f"/tokenize answered {status} with no tokens")


def chat_body(request: ChatRequest, *, for_mistral: bool = False) -> bytes:
    """Build a body that `/tokenize` renders as the chat route would. It must have no media.

    vLLM 0.32 reads `documents` and `reasoning_effort` only from the template's kwargs here.
    Mistral's tokenizers take no kwargs, and only the chat route shortens call ids for them.
    """
    body = {name: request[name] for name in _FIELDS if request.get(name) not in (None, [])}
    messages = map(_strict_form, request["messages"])
    body["messages"] = list(map(_with_short_ids, messages) if for_mistral else messages)
    repeated = {name: body[name] for name in ("documents", "reasoning_effort") if name in body}
    if repeated and not for_mistral:
        effort = repeated.get("reasoning_effort")
        implied = {} if effort is None else {"enable_thinking": effort != "none"}
        body["chat_template_kwargs"] = implied | body.get("chat_template_kwargs", {}) | repeated
    return msgspec.json.encode(body)


def text_body(text: str, add_special_tokens: bool) -> bytes:
    return msgspec.json.encode({"prompt": text, "add_special_tokens": add_special_tokens})


def _strict_form(given: Json) -> Json:
    """Rewrite what the chat route takes and `/tokenize` refuses or ignores."""
    message = {k: v for k, v in given.items() if v is not None or k == "tool_call_id"}
    if "reasoning_content" in message:
        message.setdefault("reasoning", message["reasoning_content"])
    if isinstance(parts := message.get("content"), list):
        message["content"] = list(map(_as_text_part, parts))
    return message


def _as_text_part(part: Json | str) -> Json | str:
    if isinstance(part, dict) and part.get("type") in _OTHER_TEXT_TYPES:
        return part | {"type": "text"}
    return part


def _with_short_ids(message: Json) -> Json:
    def shortened(holder: Json, key: str) -> Json:
        return holder | {key: holder[key][-_MISTRAL_ID_CHARS:]} if holder.get(key) else holder

    if calls := message.get("tool_calls"):
        return message | {"tool_calls": [shortened(call, "id") for call in calls]}
    return shortened(message, "tool_call_id")
