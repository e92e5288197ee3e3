"""Prepares a chat completion request."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import msgspec

from budget import Fitted
from budget.serving import ChatRequest
from gateway.protocols.openai import OPENAI
from gateway.request.body import Body
from gateway.request.context import Terms
from gateway.request.prepared import (
    INLINE_BYTES,
    Api,
    Job,
    ask_for_usage,
    clamp_output,
    refuse_hidden_prompts,
    truncated,
)
from gateway.request.record import Count

OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")


def fit_chat(body: Body, terms: Terms) -> Fitted:
    refuse_hidden_prompts(body)
    for name in OUTPUT_LIMITS:
        body.get(name, int)
    return terms.fit(body.fields)


def _prepare(body: Body, terms: Terms) -> Job:
    fitted = fit_chat(body, terms)
    if (ids := truncated(fitted.prompt.ids, body)) is not fitted.prompt.ids:
        fitted = replace(fitted, prompt=replace(fitted.prompt, ids=ids))
    usage = ask_for_usage(body)
    job = chat_job(body, terms, body.fields, fitted, {**fitted.request, **usage}, OUTPUT_LIMITS)
    return replace(job, hide_usage=True) if usage else job


def chat_job(
    body: Body,
    terms: Terms,
    request: ChatRequest,
    fitted: Fitted,
    fields: Mapping[str, Any],
    output_limits: tuple[str, ...],
) -> Job:
    """`request` is the body as a chat request, and `fields` the fitted one in the body's API."""
    prompt = fitted.prompt
    limits = clamp_output(body, output_limits, terms.fitter.window - prompt.tokens, terms)
    pools = cache(fitted.pools)
    if len(body.raw) > INLINE_BYTES or terms.blocking:
        pools()  # here, in a thread, and not later on the event loop
    return Job(
        body=body.encode({**fields, **limits, **terms.stamp(body)}),
        prefix=terms.prefix(prompt.ids, head(terms.head_messages(request))),
        count=Count(
            original_tokens=fitted.original_tokens,
            prompt_tokens=prompt.tokens,
            budget_tokens=terms.fitter.budget,
            exact=prompt.exact,
            mode=terms.mode,
            cuts=fitted.cuts,
            reserve_tokens=terms.fitter.reserve_tokens,
        ),
        pools=pools,
        clamped_max_tokens=min(limits.values(), default=None),
        request=request,
        fitted=fitted,
    )


def head(messages: list[dict[str, Any]]) -> bytes:
    """Names a conversation by what no turn and no cut changes: all up to the first user message."""
    task = next((i for i, message in enumerate(messages) if message["role"] == "user"), 0)
    return msgspec.json.encode([message.get("content") for message in messages[: task + 1]])


CHAT = Api("/v1/chat/completions", OPENAI, _prepare)
