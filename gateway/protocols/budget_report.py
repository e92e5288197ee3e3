"""The reply of `/v1/budget`: what would be forwarded for a chat request, and why."""

from dataclasses import asdict
from typing import Any

from gateway.protocols.chat import CHAT
from gateway.protocols.fields import truncated
from gateway.request.body import Body
from gateway.request.context import RequestContext


def budget_report(body: Body, context: RequestContext) -> dict[str, Any]:
    fitted = CHAT.fit(body, context).fitted
    report = {
        "window": context.fitter.window,
        "budget": context.fitter.budget,
        "original_tokens": fitted.original_tokens,
        "prompt_tokens": fitted.prompt.tokens,
        "exact": fitted.prompt.exact,
        "pools": {pool.value: asdict(use) for pool, use in fitted.pools().items()},
        "cuts": [asdict(cut) for cut in fitted.cuts],
        "messages": fitted.request["messages"],
    }
    report |= {key: fitted.request[key] for key in ("tools", "documents") if key in fitted.request}
    if body.get("return_token_ids", bool):
        report["token_ids"] = truncated(fitted.prompt.ids, body).tolist()
    return report
