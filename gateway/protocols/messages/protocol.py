"""Anthropic's Messages API."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from budget import ContextOverflowError
from budget.serving import TemplateError, optional
from gateway.base.errors import ApiError
from gateway.protocols.compaction import compaction_refused
from gateway.protocols.messages.clearing import clear
from gateway.protocols.messages.context_management import applied_edits, read_edits, report_edits
from gateway.protocols.messages.documents import with_documents_as_text
from gateway.protocols.messages.read import read_messages
from gateway.protocols.messages.write import write_messages
from gateway.protocols.protocol import Fields, ParsedEvent, encode_event, new_id, string_values
from gateway.protocols.translated import TranslatedProtocol, fit_translation
from gateway.protocols.translation import Translation
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.request.prepared import LocalReply, PreparedRequest
from gateway.workers.version import SALTS_MESSAGES
from router import Usage

MIN_THINKING_TOKENS = 1024
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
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


class _Delta(msgspec.Struct):
    stop_reason: str | None = ""


class _Reply(msgspec.Struct):
    """A whole message, or an event, which may hold one."""

    type: str = ""
    usage: _Usage | None = None
    error: _Error | None = None
    message: "_Reply | None" = None
    delta: _Delta | None = None
    stop_reason: str | None = None

    @property
    def aborted(self) -> bool:
        """This API has no word for an abort, so vLLM gives no stop reason."""
        end = self if self.type == "message" else self.delta
        return end is not None and end.stop_reason is None


class Messages(TranslatedProtocol):
    path = "/v1/messages"
    entries_field = "messages"
    output_limit = "max_tokens"
    salted_since = SALTS_MESSAGES
    from_chat = staticmethod(write_messages)
    event_filter = re.compile(rb'"usage": ?\{|"error": ?\{|"message_stop"')
    opening = re.compile(rb'"type": ?"message_start"')
    output_text = string_values("text", "thinking", "partial_json")
    limit_mark = re.compile(rb'"stop_reason": ?"max_tokens"')

    def to_chat(self, fields: Fields, context: RequestContext) -> Translation:
        if fields.get("thread") is not None:
            # vLLM would ignore it, and answer the last turn alone. The SDK knows this code, and
            # sends the whole conversation from then on.
            message = "Threads are not supported. Send the whole conversation as messages."
            raise ApiError(400, "thread_unsupported_request", message, param="thread")
        merge = context.counter.merges_inline_system
        thinking = (optional(fields, "thinking", dict) or {}).get("type")
        effort = _least_effort(context) if thinking in ("disabled", "between_tools") else None
        return read_messages(fields, merge_system=merge, effort=effort, context=context)

    def read_context_management(
        self, fields: Fields, translation: Translation, context: RequestContext
    ) -> None:
        edits, warnings = read_edits(fields)
        translation.warnings += warnings
        if edits:
            translation.edits.append(partial(clear, edits, translation, context.counter))

    def prepare(self, body: Body, context: RequestContext) -> PreparedRequest:
        if body.fields.get("compaction") is not None:
            raise compaction_refused("compaction")
        prepared = _with_thinking_budget(super().prepare(with_documents_as_text(body), context))
        if body.fields.get("context_management") is None or not prepared.chat:
            return prepared
        applied = applied_edits(prepared.chat.applied_edits)
        fields = dict(prepared.fields)
        if applied:  # a worker that knew the field would edit again, at every turn
            del fields["context_management"]
        return replace(prepared, fields=fields, amend_reply=partial(report_edits, applied))

    def count_tokens(self, body: Body, context: RequestContext) -> dict[str, Any]:
        """Answer `count_tokens`. A request that cannot fit still has a count."""
        body = with_documents_as_text(body)
        try:
            fitted = fit_translation(self.translate(body, context), context).fitted
            original_tokens, tokens = fitted.original_tokens, fitted.prompt.tokens
        except ContextOverflowError as error:
            original_tokens, tokens = error.original_tokens, error.prompt_tokens
        return {
            "input_tokens": tokens,
            "context_management": {"original_input_tokens": original_tokens},
        }

    def decode_event(self, data: bytes) -> ParsedEvent:
        reply = msgspec.json.decode(data, type=_Reply)
        if reply.error:
            return ParsedEvent(error_status=_STATUSES.get(reply.error.type, 500))
        if not (usage := (reply.message or reply).usage):
            return ParsedEvent(last=reply.type == "message_stop")
        # Here `input_tokens` leaves out what was read from the cache or written to it.
        cached, written = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        prompt_tokens = usage.input_tokens + (cached or 0) + (written or 0)
        return ParsedEvent(Usage(prompt_tokens, cached, usage.output_tokens), aborted=reply.aborted)

    def heartbeat(self, last_events: bytes, request_headers: Mapping[str, str]) -> bytes:
        return encode_event({"type": "ping"})

    def error_body(self, error: ApiError) -> dict[str, Any]:
        kind = _KINDS.get(error.status, _KINDS[400] if error.status < 500 else "api_error")
        message = str(error)
        if error.code == "context_length_exceeded":
            # This API's clients recognise an overflow, and start to compact, by these words.
            tokens, budget = error.details["prompt_tokens"], error.details["budget"]
            message = f"prompt is too long: {tokens} tokens > {budget} maximum. {message}"
        details = {"error_code": error.code, **error.details}
        return {"type": "error", "error": {"type": kind, "message": message, "details": details}}

    def local_reply(self, text: str, request: Fields) -> LocalReply:
        usage = {"input_tokens": 0, "output_tokens": 0}
        stop = {"stop_reason": "end_turn", "stop_sequence": None}
        about = {"id": new_id("msg_"), "type": "message", "role": "assistant"}
        message = {**about, "model": request["model"], "content": [], **stop, "usage": usage}
        block = {"type": "text", "text": text}
        payloads: dict[str, dict[str, Any]] = {
            "message_start": {"message": {**message, "stop_reason": None}},
            "content_block_start": {"index": 0, "content_block": {**block, "text": ""}},
            "content_block_delta": {"index": 0, "delta": {**block, "type": "text_delta"}},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": stop, "usage": usage},
            "message_stop": {},
        }
        events = [encode_event({"type": name, **fields}) for name, fields in payloads.items()]
        return LocalReply({**message, "content": [block]}, b"".join(events))


def _with_thinking_budget(prepared: PreparedRequest) -> PreparedRequest:
    """Lower `thinking.budget_tokens` in proportion if it would pass a lowered `max_tokens`."""
    thinking, limit = prepared.fields.get("thinking"), prepared.clamped_max_tokens
    if not limit or not isinstance(thinking, dict) or thinking.get("type") != "enabled":
        return prepared
    budget, asked = thinking.get("budget_tokens"), prepared.body.fields["max_tokens"]
    if type(budget) is not int or not max(limit, MIN_THINKING_TOKENS) <= budget < asked:
        return prepared
    if limit > MIN_THINKING_TOKENS:
        thinking = {**thinking, "budget_tokens": max(MIN_THINKING_TOKENS, budget * limit // asked)}
    else:  # no budget is valid, and `adaptive` is vLLM's thinking without one
        thinking = {**thinking, "type": "adaptive"}
        del thinking["budget_tokens"]
    return replace(prepared, fields={**prepared.fields, "thinking": thinking})


def _least_effort(context: RequestContext) -> str:
    """vLLM disables thinking with `none`, unless the template refuses or ignores that effort."""

    def rendered(effort: str) -> object:
        probe = {"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": effort}
        try:
            prompt = context.counter.prompt(probe)
        except TemplateError:
            return None
        return prompt.ids if prompt.exact else None  # what a worker refuses is estimated

    without = rendered("none")
    return "low" if without is None or without in map(rendered, _EFFORTS) else "none"


MESSAGES = Messages()
