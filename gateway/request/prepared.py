"""A request that has been counted and fitted, and the steps that all APIs share on the way."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from budget import Fitted, Pool, PoolUse
from budget.serving import ChatRequest
from gateway.base.errors import invalid
from gateway.protocols.dialect import Dialect
from gateway.request.body import Body
from gateway.request.context import Terms
from gateway.request.record import Count
from router import Prefix

# A thread costs more than a small body's work, and a large body's work would hold up streams.
INLINE_BYTES = 128 * 1024
NO_PREFIX = Prefix.of(array("I"), scope="")
"""Routes by load."""


@dataclass(frozen=True, slots=True)
class Job:
    body: bytes
    prefix: Prefix
    count: Count | None
    """None for a route that bypasses the budget."""
    pools: Callable[[], dict[Pool, PoolUse]] = dict
    hide_usage: bool = False
    clamped_max_tokens: int | None = None
    request: ChatRequest | None = None
    """The client's conversation as a chat request, whichever API it came by."""
    fitted: Fitted | None = None
    worker: str | None = None
    """The only worker that can serve it."""

    def headers(self) -> dict[str, str]:
        if self.count is None:
            return {}
        headers = {
            "x-warmgate-original-tokens": str(self.count.original_tokens),
            "x-warmgate-prompt-tokens": str(self.count.prompt_tokens),
        }
        if self.clamped_max_tokens is not None:
            headers["x-warmgate-max-tokens"] = str(self.clamped_max_tokens)
        if not self.count.exact:
            headers["x-warmgate-estimated"] = "true"
        return headers


@dataclass(frozen=True)
class Api:
    path: str
    dialect: Dialect
    prepare: Callable[[Body, Terms], Job] | None
    """None for a route that needs no tokenizer."""


def refuse_hidden_prompts(body: Body) -> None:
    """These fields replace the prompt on the worker, so no count of ours would hold."""
    if (body.get("kv_transfer_params", dict) or {}).get("prompt_token_ids") is not None:
        param = "kv_transfer_params.prompt_token_ids"
    elif body.fields.get("prompt_embeds") is not None:
        param = "prompt_embeds"
    else:
        return
    raise invalid(f"{param} is not supported: it would replace the counted prompt.", param)


def truncated(ids: "array[int]", body: Body) -> "array[int]":
    """The worker's own truncation, which a client can ask for."""
    keep = body.get("truncate_prompt_tokens", int)
    if keep is None or keep <= 0:
        return ids
    return ids[:keep] if body.get("truncation_side", str) == "right" else ids[-keep:]


def clamp_output(body: Body, names: tuple[str, ...], room: int, terms: Terms) -> dict[str, int]:
    """New values for the output limits that ask for more than the window has left."""
    too_large = [name for name in names if (body.get(name, int) or 0) > room]
    return dict.fromkeys(too_large, room) if terms.enforced else {}


def ask_for_usage(body: Body) -> dict[str, Any]:
    """A stream reports its cached tokens only when asked. Empty if there is no need to ask."""
    options = body.get("stream_options", dict) or {}
    if not body.get("stream", bool) or options.get("include_usage"):
        return {}
    # Without include_usage this option had no effect, and it must not gain one.
    kept = {key: value for key, value in options.items() if key != "continuous_usage_stats"}
    return {"stream_options": {**kept, "include_usage": True}}
