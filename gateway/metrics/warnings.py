"""Warnings about what the budget could not put right, logged at most once a minute."""

from collections.abc import Mapping

from budget import Fitted, Pool, PoolUse
from budget.serving import MANY_TOOLS
from gateway.base.log import log
from gateway.request.outcome import RequestOutcome

QUIET_SECONDS = 60


def problems(fitted: Fitted, pools: Mapping[Pool, PoolUse]) -> dict[str, str]:
    """Describe what no cut has put right, by pool or under `tools`."""
    outside_quota = {Pool.RETRIEVAL: fitted.recalled_tokens}
    found = {
        pool.value: f"{pool} takes {use.tokens} tokens, and its quota is {use.quota}."
        for pool, use in pools.items()
        if use.quota and use.tokens - outside_quota.get(pool, 0) > use.quota
    }
    if (tools := len(fitted.tools or ())) > MANY_TOOLS:
        found["tools"] = (
            f"A request offers {tools} tools, and models choose worse above {MANY_TOOLS}. "
            "See tool_groups."
        )
    return found


class BudgetWarnings:
    def __init__(self) -> None:
        self._logged_at: dict[tuple[str, str], float] = {}

    def observe(self, outcome: RequestOutcome) -> None:
        if outcome.prepared is None:
            return
        found = {warning: warning for warning in outcome.prepared.warnings}
        if outcome.chat:
            found |= problems(outcome.chat.fitted, outcome.pools)
        model, now = outcome.model, outcome.ended_at
        for kind, problem in found.items():
            last = self._logged_at.get((model, kind))
            if last is None or now - last >= QUIET_SECONDS:
                self._logged_at[model, kind] = now
                log("budget_warning", level="warning", model=model, problem=problem)
