"""Prepares a chat completion request."""

from functools import cache
from typing import Any

import msgspec

from budget.fit import Fitted
from gateway.api.body import Body
from gateway.api.dialect import OPENAI
from gateway.api.job import (
    INLINE_BYTES,
    Api,
    Job,
    ask_for_usage,
    clamp_output,
    refuse_hidden_prompts,
    truncated,
)
from gateway.api.terms import Terms
from gateway.reporting.outcome import Count

OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")


def fit_chat(body: Body, terms: Terms) -> Fitted:
    refuse_hidden_prompts(body)
    for name in OUTPUT_LIMITS:
        body.get(name, int)
    return terms.fit(body.fields)


def _prepare(body: Body, terms: Terms) -> Job:
    fitted = fit_chat(body, terms)
    ids = truncated(fitted.prompt.ids, body)
    limits = clamp_output(body, OUTPUT_LIMITS, terms.fitter.window - len(ids), terms)
    usage = ask_for_usage(body)
    pools = cache(fitted.pools)
    if len(body.raw) > INLINE_BYTES:
        pools()  # here, in a thread, and not later on the event loop
    return Job(
        body=body.encode({**fitted.request, **limits, **usage, **terms.stamp(body)}),
        prefix=terms.prefix(ids, head(body.fields["messages"])),
        count=Count(
            original_tokens=fitted.original_tokens,
            prompt_tokens=len(ids),
            budget_tokens=terms.fitter.budget,
            exact=fitted.prompt.exact,
            mode=terms.mode,
            cuts=fitted.cuts,
        ),
        pools=pools,
        hide_usage=bool(usage),
        clamped_max_tokens=min(limits.values(), default=None),
        request=body.fields,
        fitted=fitted,
    )


def head(messages: list[dict[str, Any]]) -> bytes:
    """Names a conversation by what no turn and no cut changes: all up to the first user message."""
    task = next((i for i, message in enumerate(messages) if message["role"] == "user"), 0)
    return msgspec.json.encode([message.get("content") for message in messages[: task + 1]])


CHAT = Api("/v1/chat/completions", OPENAI, _prepare)
