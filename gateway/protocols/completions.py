"""Text completions, which are counted and routed but never cut."""

from array import array
from typing import Any

from budget import ContextOverflowError
from gateway.base.errors import invalid
from gateway.protocols.fields import ask_for_usage, clamp_output, refuse_hidden_prompts, truncated
from gateway.protocols.openai import OpenAiProtocol
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.request.prepared import Count, PreparedRequest

DEFAULT_MAX_TOKENS = 16  # the API's own
OPENING_TOKENS = 1024
MAX_PROMPTS = 10_000
_SUFFIX_MARKERS = 3
"""A model that takes a `suffix` puts its own tokens before, between and after the two texts."""


class Completions(OpenAiProtocol):
    path = "/v1/completions"
    has_stream_interval = True

    def prepare(self, body: Body, context: RequestContext) -> PreparedRequest:
        refuse_hidden_prompts(body)
        prompts = [truncated(_encode(prompt, body, context), body) for prompt in _prompts(body)]
        longest, fitter = max(prompts, key=len), context.fitter
        suffix = body.get("suffix", str)
        suffix_tokens = 0 if suffix is None else context.counter.count(suffix) + _SUFFIX_MARKERS
        most_tokens = len(longest) + suffix_tokens
        wanted = body.get("max_tokens", int) or DEFAULT_MAX_TOKENS
        if context.enforces_budget and not fitter.admits(most_tokens, wanted):
            raise ContextOverflowError(most_tokens, most_tokens, fitter.budget, fitter.window)
        limits = clamp_output(body, ("max_tokens",), most_tokens, context)
        usage = ask_for_usage(body)
        tokens = sum(len(prompt) + suffix_tokens for prompt in prompts)
        exact = suffix is None and not context.counter.has_estimated
        return PreparedRequest(
            body=body,
            fields={**body.fields, **limits, **usage, **context.overrides(body)},
            prefix=context.prefix(longest, longest[:OPENING_TOKENS].tobytes()),
            count=Count(tokens, tokens, fitter.budget * len(prompts), exact),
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


def _encode(prompt: Any, body: Body, context: RequestContext) -> "array[int]":
    if isinstance(prompt, str):
        special = body.get("add_special_tokens", bool) is not False
        return context.counter.encode(prompt, add_special_tokens=special)
    try:
        if isinstance(prompt, list) and prompt:
            return array("I", prompt)
    except (TypeError, OverflowError):
        pass
    raise invalid("prompt must be a string or a list of token ids, or a list of those.", "prompt")


COMPLETIONS = Completions()
