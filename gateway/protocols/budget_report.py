"""The reply of `/v1/budget`: what would be forwarded for a request in any chat API, and why."""

from dataclasses import asdict
from typing import Any

from gateway.protocols.chat import CHAT
from gateway.protocols.detect import protocol_of
from gateway.protocols.fields import truncated
from gateway.protocols.protocol import ApiProtocol, Fields
from gateway.protocols.uncounted import uncounted
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.request.prepared import Chat

_PROMPT_FIELDS = ("system", "instructions", "messages", "input", "tools", "documents")


def budget_report(
    body: Body, context: RequestContext, protocol: ApiProtocol | None = None
) -> dict[str, Any]:
    protocol = protocol or protocol_of(body.fields)
    chat, forwarded = dry_fit(body, context, protocol)
    fitted = chat.fitted
    report = {
        "api": protocol.path,
        "window": context.fitter.window,
        "budget": context.fitter.budget - fitted.extra_reserve_tokens,
        "original_tokens": fitted.original_tokens,
        "prompt_tokens": fitted.prompt.tokens,
        "exact": fitted.prompt.exact,
        "warnings": list(map(str, uncounted(body.fields, protocol))),
        "pools": {pool.value: asdict(use) for pool, use in fitted.pools().items()},
        "cuts": [asdict(cut) for cut in fitted.cuts],
        "recall": {"passages": fitted.recalled_passages, "tokens": fitted.recalled_tokens},
    }
    report |= {key: forwarded[key] for key in _PROMPT_FIELDS if key in forwarded}
    if body.get("return_token_ids", bool):
        report["token_ids"] = truncated(fitted.prompt.ids, body).tolist()
    return report


def dry_fit(body: Body, context: RequestContext, protocol: ApiProtocol) -> tuple[Chat, Fields]:
    """Return the fitted conversation, and the fields that carry it in the body's own API."""
    if protocol is CHAT:
        chat = CHAT.fit(body, context)
        return chat, chat.fitted.request
    prepared = protocol.prepare(body, context)
    assert prepared.chat  # only a stored response has none, and a dry run fetches none
    return prepared.chat, prepared.fields
