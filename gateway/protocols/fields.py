"""The request fields and content parts that vLLM reads alike on every generating route."""

from array import array
from collections.abc import Callable, Mapping
from typing import Any

from budget.serving import POOL_MARK, Json, checkpoint
from gateway.base.errors import invalid
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.request.values import MEDIA_ID
from gateway.tenants.tenant import Tenant

_THINKING_BUDGET = "thinking_token_budget"
_PART_LISTS = ("content", "output")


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

    def salted(part: Json) -> Json:
        name = part.get(MEDIA_ID)
        return {**part, MEDIA_ID: tenant.salt(name)} if isinstance(name, str) else part

    if not (tenant.name and MEDIA_ID in body.contents.rare):
        return body
    fields = _with_each_part(body.fields, salted)
    return body if fields == body.fields else body.with_fields(fields)


def without_pool_marks(fields: Mapping[str, Any], body: Body) -> Mapping[str, Any]:
    """Remove the pool marks from the fields that were written for a body."""

    def unmarked(part: Json) -> Json:
        return {key: value for key, value in part.items() if key != POOL_MARK}

    return _with_each_part(fields, unmarked) if POOL_MARK in body.contents.rare else fields


def _with_each_part(fields: Mapping[str, Any], edit: Callable[[Json], Json]) -> Json:
    """Return a copy of the fields in which each message and each part has been edited."""

    def edited(value: Any) -> Any:
        checkpoint()
        if isinstance(value, list):
            return list(map(edited, value))
        if not isinstance(value, dict):
            return value
        return edit(value) | {key: edited(value[key]) for key in _PART_LISTS if key in value}

    return {name: value if name == "tools" else edited(value) for name, value in fields.items()}
