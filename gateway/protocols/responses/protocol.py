"""OpenAI's Responses API."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from budget import ContextOverflowError
from gateway.base.errors import ApiError, invalid
from gateway.protocols.compaction import THRESHOLD_IGNORED
from gateway.protocols.fields import clamp_output, without_pool_marks
from gateway.protocols.openai import ReplyError, TokenDetails, openai_error
from gateway.protocols.protocol import Fields, ParsedEvent, encode_event, new_id, string_values
from gateway.protocols.responses.read import input_items, read_responses
from gateway.protocols.responses.write import write_responses
from gateway.protocols.translated import TranslatedProtocol
from gateway.protocols.translation import Translation
from gateway.request.body import Body
from gateway.request.context import RequestContext, StoredResponse
from gateway.request.prepared import Count, LocalReply, PreparedRequest
from router import Usage

_SEQUENCE_NUMBER = re.compile(rb'"sequence_number": ?(\d{1,9})')
_STORED_HISTORY = {"role": "user", "content": "."}


class _Usage(msgspec.Struct):
    input_tokens: int
    output_tokens: int = 0
    input_tokens_details: TokenDetails | None = None


class _Reply(msgspec.Struct):
    """A whole response, or an event, which may hold one."""

    type: str = ""
    id: str | None = None
    status: str | None = None
    usage: _Usage | None = None
    error: ReplyError | None = None
    response: "_Reply | None" = None


class Responses(TranslatedProtocol):
    path = "/v1/responses"
    entries_field = "input"
    output_limit = "max_output_tokens"
    from_chat = staticmethod(write_responses)
    event_filter = re.compile(
        rb'"response": ?\{|"error": ?\{|"type": ?"(?:error|response\.completed)"'
    )
    preamble = re.compile(rb'"type": ?"response\.(created|queued|in_progress)"')
    output_text = string_values("delta")
    abort_mark = re.compile(rb'"status": ?"cancelled", ?"text":')
    limit_mark = re.compile(rb'"incomplete_details": ?\{"reason": ?"max_output_tokens"')
    hides_aborts = True

    def to_chat(self, fields: Fields, context: RequestContext) -> Translation:
        translation = read_responses(fields, context.release, context)
        # For gpt-oss, vLLM builds this API's prompt by other rules than a chat's.
        translation.exact &= not context.counter.uses_harmony
        return translation

    def read_context_management(
        self, fields: Fields, translation: Translation, context: RequestContext
    ) -> None:
        if fields.get("context_management"):  # compaction is its only kind of entry
            translation.warnings.append(THRESHOLD_IGNORED)

    def previous_response_id(self, body: Body) -> str | None:
        return body.get("previous_response_id", str)

    def prepare(self, body: Body, context: RequestContext) -> PreparedRequest:
        # vLLM would put the first into the prompt uncounted, and lose the second's history.
        for param in ("previous_input_messages", "conversation"):
            if body.fields.get(param):
                message = f"{param} is not supported. Send the whole conversation as input."
                raise invalid(message, param)
        if context.previous_response:
            prepared = self._prepare_continuation(context.previous_response, body, context)
        else:
            prepared = super().prepare(body, context)
        if not context.tenant.name:
            return prepared
        # A worker stores a response under its request_id, so a tenant must not choose one.
        request_id = context.tenant.new_response_id()
        return replace(prepared, fields={**prepared.fields, "request_id": request_id})

    def _prepare_continuation(
        self, previous: StoredResponse, body: Body, context: RequestContext
    ) -> PreparedRequest:
        """The worker puts its stored history before the input, where no cut can reach it."""
        translation = self.translate(body, context)
        fitter, tokens = context.fitter, _estimate(previous.fields, body.fields, context)
        if context.enforces_budget and not fitter.admits(tokens, body.get(self.output_limit, int)):
            raise ContextOverflowError(tokens, tokens, fitter.budget, fitter.window)
        limits = clamp_output(body, (self.output_limit,), tokens, context)
        return PreparedRequest(
            body=body,
            fields={**without_pool_marks(body.fields, body), **limits, **context.overrides(body)},
            count=Count(tokens, tokens, fitter.budget, exact=False, mode=context.mode),
            clamped_max_tokens=limits.get(self.output_limit),
            required_worker=previous.worker_url,
            warnings=tuple(translation.warnings),
        )

    def decode_event(self, data: bytes) -> ParsedEvent:
        reply = msgspec.json.decode(data, type=_Reply)
        response = reply.response or reply
        if response.error or reply.type in ("error", "response.failed"):
            return ParsedEvent(error_status=response.error.status if response.error else 500)
        usage = None
        if told := response.usage:
            cached = (told.input_tokens_details or TokenDetails()).cached_tokens
            usage = Usage(told.input_tokens, cached, told.output_tokens)
        last = reply.type in ("response.completed", "response.incomplete")
        # vLLM says `cancelled` only for gpt-oss. Any other abort is `completed`, and shows here
        # only if it came before the first token: even an empty reply has its end-of-text token.
        empty = response.status == "completed" and usage is not None and not usage.output_tokens
        aborted = empty or response.status == "cancelled"
        return ParsedEvent(usage, last=last, aborted=aborted, response_id=response.id)

    def heartbeat(self, last_events: bytes, request_headers: Mapping[str, str]) -> bytes:
        # The helpers of OpenAI's SDKs raise on any event before `response.created`. Their
        # timeouts count bytes, so a comment serves them.
        if not last_events and "x-stainless-lang" in request_headers:
            return super().heartbeat(last_events, request_headers)
        # A client resumes a stream after the last number that it saw, so that number stays.
        numbers = _SEQUENCE_NUMBER.findall(last_events) or [0]
        return encode_event({"type": "keepalive", "sequence_number": int(numbers[-1])})

    def error_body(self, error: ApiError) -> dict[str, Any]:
        body = openai_error(error)
        if error.param and error.param.startswith("messages"):
            body["error"]["param"] = "input"
        return body

    def error_event(self, error: ApiError) -> bytes:
        """The `openai` SDK raises only if the event has `error` beside the API's own fields."""
        fields = {"code": error.code, "message": str(error), "param": None}
        return encode_event({"type": "error", **fields, **self.error_body(error)})

    def local_reply(self, text: str, request: Fields) -> LocalReply:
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
        payloads: dict[str, dict[str, Any]] = {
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
            encode_event({"type": f"response.{name}", "sequence_number": number, **fields})
            for number, (name, fields) in enumerate(payloads.items())
        ]
        return LocalReply(response, b"".join(events))


def _estimate(previous: Fields, fields: Fields, context: RequestContext) -> int:
    """Add the reply and this request to the previous prompt, less its instructions and tools."""

    def count(request: Fields, items: list[Any]) -> int:
        whole = {**request, "input": [_STORED_HISTORY, *items]}
        return context.counter.prompt(read_responses(whole, context.release).request).tokens

    output = previous.get("output") or []
    reply = [item for item in output if item.get("type") in ("message", "function_call")]
    before = {key: previous.get(key) for key in ("instructions", "tools")}
    stored = (previous.get("usage") or {}).get("input_tokens", 0) - count(before, [])
    return max(0, stored) + count(fields, [*reply, *input_items(fields)])


RESPONSES = Responses()
