"""Chat Completions, which is also the form in which the other chat APIs are fitted."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise, starmap
from operator import sub
from typing import Any

import msgspec

from budget import ContextOverflowError, Cut
from budget.serving import ChatRequest, Mode
from gateway.protocols.fields import (
    ask_for_usage,
    clamp_output,
    lowered_limit,
    refuse_hidden_prompts,
    truncated,
)
from gateway.protocols.openai import OpenAiProtocol
from gateway.protocols.protocol import Fields
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.request.edits import AppliedEdit, Edit, Edited
from gateway.request.media import drop_media
from gateway.request.prepared import Chat, Count, PreparedRequest
from gateway.request.repairs import JoinedTexts, repair

_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")
_TOKENIZES_HARMONY = (0, 35)


class ChatCompletions(OpenAiProtocol):
    path = "/v1/chat/completions"
    entries_field = "messages"
    has_stream_interval = True

    def fit(self, body: Body, context: RequestContext) -> Chat:
        refuse_hidden_prompts(body)
        for name in _OUTPUT_LIMITS:
            body.get(name, int)
        chat = fit_chat(body.fields, context)
        return estimated(chat) if tokenize_differs(context) else chat

    def prepare(self, body: Body, context: RequestContext) -> PreparedRequest:
        chat = self.fit(body, context)
        fitted = chat.fitted
        if (ids := truncated(fitted.prompt.ids, body)) is not fitted.prompt.ids:
            chat = replace(chat, fitted=replace(fitted, prompt=replace(fitted.prompt, ids=ids)))
        usage = ask_for_usage(body)
        prepared = prepare_chat(body, context, chat, {**fitted.request, **usage}, _OUTPUT_LIMITS)
        return replace(prepared, hide_usage=True) if usage else prepared


def estimated(chat: Chat) -> Chat:
    """Return the conversation with its count marked as an estimate."""
    prompt = replace(chat.fitted.prompt, exact=False)
    return replace(chat, fitted=replace(chat.fitted, prompt=prompt))


def tokenize_differs(context: RequestContext) -> bool:
    """Whether the workers' `/tokenize` may render a chat otherwise than their chat route."""
    return (context.release or (0, 0)) < _TOKENIZES_HARMONY and context.counter.uses_harmony


def fit_chat(
    request: ChatRequest,
    context: RequestContext,
    edits: Sequence[Edit] = (),
    joined: JoinedTexts | None = None,
) -> Chat:
    """Repair a request, apply the client's edits and the workers' media limits, then fit it."""
    repaired = repair(request, context.repairs, joined)
    if context.mode is Mode.TRIM and context.media_limits:
        edits = [*edits, partial(drop_media, context.media_limits)]
    results: list[Edited] = []
    for edit in edits if context.enforces_budget else ():
        results += edit(results[-1].request if results else repaired.request)
    if not results:
        return Chat(request, repaired, context.fit(repaired))
    stages = [repaired, *(replace(repaired, request=result.request) for result in results)]
    tokens = [replace(context, mode=Mode.OFF).fit(stage).original_tokens for stage in stages[:-1]]
    try:
        fitted = context.fit(stages[-1])
    except ContextOverflowError as error:
        error.original_tokens = tokens[0]
        raise
    savings = starmap(sub, pairwise([*tokens, fitted.original_tokens]))
    applied = tuple(
        AppliedEdit(r.name, r.removed, n) for r, n in zip(results, savings, strict=True)
    )
    cuts = (*(Cut(edit.name, edit.saved_tokens) for edit in applied), *fitted.cuts)
    return Chat(request, repaired, replace(fitted, original_tokens=tokens[0], cuts=cuts), applied)


def prepare_chat(
    body: Body, context: RequestContext, chat: Chat, fields: Fields, output_limits: tuple[str, ...]
) -> PreparedRequest:
    """`fields` is the fitted conversation, written in the API that the body came in."""
    fitted, prompt = chat.fitted, chat.fitted.prompt
    limits = clamp_output(body, output_limits, prompt.tokens, context)
    return PreparedRequest(
        body=body,
        fields={**fields, **limits, **context.overrides(body)},
        prefix=context.prefix(prompt.ids, _opening(chat.repaired.request["messages"])),
        count=Count(
            original_tokens=fitted.original_tokens,
            prompt_tokens=prompt.tokens,
            budget_tokens=context.fitter.budget - fitted.extra_reserve_tokens,
            exact=prompt.exact,
            mode=context.mode,
            cuts=fitted.cuts,
            reserve_tokens=context.fitter.reserve_tokens + fitted.extra_reserve_tokens,
            recalled_tokens=fitted.recalled_tokens,
        ),
        chat=chat,
        pools=cache(fitted.pools),
        clamped_max_tokens=lowered_limit(limits, output_limits),
    )


def _opening(messages: list[dict[str, Any]]) -> bytes:
    """Return the text up to the first user message, which no turn and no cut changes."""
    task = next((i for i, message in enumerate(messages) if message["role"] == "user"), 0)
    return msgspec.json.encode([message.get("content") for message in messages[: task + 1]])


CHAT = ChatCompletions()
