"""Prepares a text completion request, which is counted and routed but never cut."""

from array import array
from typing import Any

from budget import ContextOverflowError
from gateway.base.errors import invalid
from gateway.models.counting import WorkerCounter
from gateway.protocols.openai import OPENAI
from gateway.request.body import Body
from gateway.request.context import Terms
from gateway.request.prepared import (
    Api,
    Job,
    ask_for_usage,
    clamp_output,
    refuse_hidden_prompts,
    truncated,
)
from gateway.request.record import Count

DEFAULT_MAX_TOKENS = 16  # the API's own
HEAD_TOKENS = 1024
MAX_PROMPTS = 10_000


def _prepare(body: Body, terms: Terms) -> Job:
    refuse_hidden_prompts(body)
    prompts = [truncated(_encode(prompt, body, terms), body) for prompt in _prompts(body)]
    longest = max(prompts, key=len)
    fitter, room = terms.fitter, terms.fitter.window - len(longest)
    wanted = body.get("max_tokens", int) or DEFAULT_MAX_TOKENS
    if terms.enforced and not fitter.admits(len(longest), wanted):
        raise ContextOverflowError(len(longest), len(longest), fitter.budget, fitter.window)
    limits = clamp_output(body, ("max_tokens",), room, terms)
    usage = ask_for_usage(body)
    tokens = sum(map(len, prompts))
    estimated = isinstance(terms.tokenizer, WorkerCounter) and terms.tokenizer.has_estimated
    return Job(
        body=body.encode({**body.fields, **limits, **usage, **terms.stamp(body)}),
        prefix=terms.prefix(longest, longest[:HEAD_TOKENS].tobytes()),
        count=Count(tokens, tokens, fitter.budget * len(prompts), exact=not estimated),
        hide_usage=bool(usage),
        clamped_max_tokens=limits.get("max_tokens"),
    )


def _prompts(body: Body) -> list[Any]:
    prompt = body.fields.get("prompt")
    if not (isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)):
        return [prompt]
    if len(prompt) > MAX_PROMPTS:
        raise invalid(f"A batch may hold at most {MAX_PROMPTS} prompts.", "prompt")
    return prompt


def _encode(prompt: Any, body: Body, terms: Terms) -> "array[int]":
    if isinstance(prompt, str):
        special = body.get("add_special_tokens", bool) is not False
        return terms.tokenizer.encode(prompt, add_special_tokens=special)
    try:
        if isinstance(prompt, list) and prompt:
            return array("I", prompt)
    except (TypeError, OverflowError):
        pass
    raise invalid("prompt must be a string or a list of token ids, or a list of those.", "prompt")


COMPLETIONS = Api("/v1/completions", OPENAI, _prepare)
