"""The request fields and content parts that vLLM reads alike on every generating route."""

from array import array
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from budget.serving import POOL_MARK, checkpoint
from gateway.base.errors import invalid
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.tenants.tenant import Tenant

_THINKING_BUDGET = "thinking_token_budget"


def refuse_hidden_prompts(body: Body) -> None:
    """Refuse the fields that replace the prompt on the worker, since no count would hold."""
    if (body.get("kv_transfer_params", dict) or {}).get("prompt_token_ids") is not None:
        param = "kv_transfer_params.prompt_token_ids"
    elif body.fields.get("prompt_embeds") is not None:
        param = "prompt_embeds"
    else:
        return
    raise invalid(f"{param} is not supported: it would replace the counted prompt.", param)


def truncated(ids: "array[int]", body: Body) -> "array[int]":
    """Apply the worker's own truncation, which a client can ask for."""
    keep = body.get("truncate_prompt_tokens", int)
    if keep is None or keep <= 0:
        return ids
    return ids[:keep] if body.get("truncation_side", str) == "right" else ids[-keep:]


def clamp_output(
    body: Body, names: tuple[str, ...], prompt_tokens: int, context: RequestContext
) -> dict[str, int]:
    """Return new values for the fields that ask for more output than the window has left."""
    if not context.enforces_budget:
        return {}
    fields, left_tokens = body.fields, context.fitter.window - prompt_tokens
    asked = [body.get(name, int) or 0 for name in names]
    lowered = {
        name: left_tokens for name, tokens in zip(names, asked, strict=True) if tokens > left_tokens
    }
    if type(least := fields.get("min_tokens")) is int and least > left_tokens:
        lowered["min_tokens"] = left_tokens
    # A thinking budget that the limit no longer exceeds would leave nothing for the answer.
    if type(budget := fields.get(_THINKING_BUDGET)) is int and left_tokens <= budget < max(asked):
        lowered[_THINKING_BUDGET] = budget * left_tokens // max(asked)
    return lowered


def lowered_limit(lowered: Mapping[str, int], names: tuple[str, ...]) -> int | None:
    """Return the output limit among the fields from `clamp_output`, if it has lowered one."""
    return next((lowered[name] for name in names if name in lowered), None)


def ask_for_usage(body: Body) -> dict[str, Any]:
    """Return the fields that make a stream report its cached tokens, if it would not already."""
    options = body.get("stream_options", dict) or {}
    if not body.get("stream", bool) or options.get("include_usage"):
        return {}
    # Without include_usage this option had no effect, and it must not gain one.
    kept = {key: value for key, value in options.items() if key != "continuous_usage_stats"}
    return {"stream_options": {**kept, "include_usage": True}}


def with_salted_media(body: Body, tenant: Tenant) -> Body:
    """Salt each `uuid`, since vLLM caches media under it alone, across tenants."""
    parts = _messages_and_parts(body) if tenant.name else ()
    named = [part for part in parts if isinstance(part.get("uuid"), str)]
    for part in named:
        part["uuid"] = tenant.salt(part["uuid"])
    return _encoded(body) if named else body


def without_pool_marks(body: Body) -> Body:
    """Remove the pool marks from a body whose translation already holds them."""
    if POOL_MARK.encode() not in body.raw:
        return body
    for part in _messages_and_parts(body):
        part.pop(POOL_MARK, None)
    return _encoded(body)


def _messages_and_parts(body: Body) -> Iterator[dict[str, Any]]:
    pending = [value for name, value in body.fields.items() if name != "tools"]
    while pending:
        checkpoint()
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict):
            yield value
            pending += value.get("content"), value.get("output")


def _encoded(body: Body) -> Body:
    return Body(msgspec.json.encode(body.fields), body.fields, body.values)
