"""Prepares a Messages request, or counts one."""

from typing import Any

from budget.counting.shapes import optional
from budget.errors import ContextOverflowError, TemplateError
from gateway.api.adapter import Adapter, Fields
from gateway.api.body import Body
from gateway.api.job import Api
from gateway.api.messages.dialect import ANTHROPIC
from gateway.api.messages.read import read_messages
from gateway.api.messages.write import write_messages
from gateway.api.terms import Terms
from gateway.api.translation import Translation
from gateway.errors import ApiError

_EFFORTS = ("low", "medium", "high", "xhigh", "max")


def _read(fields: Fields, terms: Terms) -> Translation:
    if fields.get("thread") is not None:
        # vLLM would ignore it, and answer the last turn alone. The SDK knows this code, and
        # sends the whole conversation from then on.
        message = "Threads are not supported. Send the whole conversation as messages."
        raise ApiError(400, "thread_unsupported_request", message, param="thread")
    merge = terms.tokenizer.merges_inline_system
    thinking = (optional(fields, "thinking", dict) or {}).get("type")
    effort = _least_effort(terms) if thinking in ("disabled", "between_tools") else None
    return read_messages(fields, merge_system=merge, effort=effort)


def _least_effort(terms: Terms) -> str:
    """vLLM disables thinking with `none`, unless the template refuses or ignores that effort."""

    def rendered(effort: str) -> object:
        probe = {"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": effort}
        try:
            return terms.tokenizer.prompt(probe).ids
        except TemplateError:
            return None

    without = rendered("none")
    return "low" if without is None or without in map(rendered, _EFFORTS) else "none"


def count_tokens(body: Body, terms: Terms) -> dict[str, Any]:
    """A request that cannot fit still has a count."""
    try:
        fitted = terms.fit(_ADAPTER.translate(body, terms).request)
        original_tokens, tokens = fitted.original_tokens, fitted.prompt.tokens
    except ContextOverflowError as error:
        original_tokens, tokens = error.original_tokens, error.prompt_tokens
    return {
        "input_tokens": tokens,
        "context_management": {"original_input_tokens": original_tokens},
    }


_ADAPTER = Adapter(_read, write_messages, output_limit="max_tokens")
MESSAGES = Api("/v1/messages", ANTHROPIC, _ADAPTER.prepare)
