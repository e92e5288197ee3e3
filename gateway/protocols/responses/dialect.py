"""How the Responses API words its errors, its usage and its replies."""

import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from gateway.base.errors import ApiError
from gateway.protocols.dialect import Answer, Dialect, Reading, error_status, event, new_id
from gateway.protocols.openai import OPENAI
from router import Usage


class _Details(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    input_tokens: int
    output_tokens: int = 0
    input_tokens_details: _Details | None = None


class _Error(msgspec.Struct):
    code: int | str | None = None


class _Reply(msgspec.Struct):
    """A whole response, or an event, which may hold one."""

    type: str = ""
    id: str | None = None
    usage: _Usage | None = None
    error: _Error | None = None
    response: "_Reply | None" = None


def _read(data: bytes) -> Reading:
    reply = msgspec.json.decode(data, type=_Reply)
    response = reply.response or reply
    if response.error or reply.type in ("error", "response.failed"):
        return Reading(error_status=error_status((response.error or _Error()).code))
    usage = None
    if told := response.usage:
        cached = (told.input_tokens_details or _Details()).cached_tokens
        usage = Usage(told.input_tokens, cached, told.output_tokens)
    last = reply.type in ("response.completed", "response.incomplete")
    return Reading(usage, last=last, response_id=response.id)


def _error(error: ApiError) -> dict[str, Any]:
    body = OPENAI.error_body(error)
    if error.param and error.param.startswith("messages"):
        body["error"]["param"] = "input"
    return body


def _error_event(error: ApiError) -> bytes:
    """The API's own fields, and `error` too: without it the `openai` SDK does not raise."""
    fields = {"code": error.code, "message": str(error), "param": None}
    return event({"type": "error", **fields, **_error(error)})


def _answer(text: str, request: Mapping[str, Any]) -> Answer:
    part = {"type": "output_text", "text": text, "annotations": []}
    about = {"id": new_id("msg_"), "type": "message", "role": "assistant"}
    item = {**about, "status": "completed", "content": [part]}
    usage = {
        **dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0),
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    response = {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request["model"],
        "status": "completed",
        "output": [item],
        "parallel_tool_calls": request.get("parallel_tool_calls") is not False,
        "tool_choice": request.get("tool_choice") or "auto",
        "tools": request.get("tools") or [],
        "usage": usage,
    }
    opened: dict[str, Any] = {**response, "status": "in_progress", "output": [], "usage": None}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    empty = {**about, "status": "in_progress", "content": []}
    steps: dict[str, dict[str, Any]] = {
        "created": {"response": opened},
        "in_progress": {"response": opened},
        "output_item.added": {"output_index": 0, "item": empty},
        "content_part.added": {**place, "part": {**part, "text": ""}},
        "output_text.delta": {**place, "delta": text, "logprobs": []},
        "output_text.done": {**place, "text": text, "logprobs": []},
        "content_part.done": {**place, "part": part},
        "output_item.done": {"output_index": 0, "item": item},
        "completed": {"response": response},
    }
    events = [
        event({"type": f"response.{step}", "sequence_number": number, **fields})
        for number, (step, fields) in enumerate(steps.items())
    ]
    return Answer(response, b"".join(events))


OPENAI_RESPONSES = Dialect(
    error_body=_error,
    error_event=_error_event,
    notable=re.compile(rb'"response": ?\{|"error": ?\{|"type": ?"error"'),
    reader=_read,
    answer=_answer,
    preamble=re.compile(rb'"type": ?"response\.(created|queued|in_progress)"'),
)
