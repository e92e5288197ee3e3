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


class Completions(OpenAiProtocol):
    path = "/v1/completions"
    has_stream_interval = True

    def prepare(self, body: Body, context: RequestContext) -> PreparedRequest:
        refuse_hidden_prompts(body)
        prompts = [truncated(_encode(prompt, body, context), body) for prompt in _prompts(body)]
        longest, fitter = max(prompts, key=len), context.fitter
        wanted = body.get("max_tokens", int) or DEFAULT_MAX_TOKENS
        if context.enforces_budget and not fitter.admits(len(longest), wanted):
            raise ContextOverflowError(len(longest), len(longest), fitter.budget, fitter.window)
        limits = clamp_output(body, ("max_tokens",), len(longest), context)
        usage = ask_for_usage(body)
        tokens, exact = sum(map(len, prompts)), not context.counter.has_estimated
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
