"""Prepares a Messages request, or counts one."""

from typing import Any

from budget import ContextOverflowError
from budget.serving import TemplateError, optional
from gateway.base.errors import ApiError
from gateway.protocols.adapter import Adapter, Fields
from gateway.protocols.messages.dialect import ANTHROPIC
from gateway.protocols.messages.read import read_messages
from gateway.protocols.messages.write import write_messages
from gateway.protocols.translation import Translation
from gateway.request.body import Body
from gateway.request.context import Terms
from gateway.request.prepared import Api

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
