"""The `tiers` preset: the window is shared by priority, whatever the kind of text."""

from budget.cutting.plan import Plan
from budget.cutting.retrieval import FEWER, latest, shrink_earlier, thin
from budget.cutting.spans import PINNED, Kind
from budget.cutting.steps import clear_tool_results, compress_history, shrink_unread_results

CURRENT_SHARE = 0.3
_RECENT_SHARE = 0.25
_RECENT_TURNS = 5


def share_by_tier(plan: Plan, target: int, trigger_tokens: int) -> None:
    """Older history goes first. A higher tier gives up only what it has beyond its share."""
    plan.run("compress_history", _fold_older, target)

    current = plan.cost(s for s in plan.newest if s.kind in (Kind.RESULT, Kind.PASSAGE, Kind.MEDIA))
    recent = plan.cost(s for s in plan.last_turns(_RECENT_TURNS) if s.kind not in PINNED) - current
    target = max(target, plan.tokens - recent + int(plan.limit_tokens * _RECENT_SHARE))
    plan.run("shrink_retrieval", shrink_earlier, target)
    plan.run("clear_tool_results", clear_tool_results, target)
    plan.run("compress_history", compress_history, target)

    target = max(trigger_tokens, plan.tokens - current + int(plan.limit_tokens * CURRENT_SHARE))
    plan.run("shrink_retrieval", _thin_latest, target)
    plan.run("shrink_unread_results", shrink_unread_results, max(target, plan.limit_tokens))


def _fold_older(plan: Plan, target: int) -> None:
    while plan.tokens > target and plan.whole_turns > _RECENT_TURNS:
        plan.fold()


def _thin_latest(plan: Plan, target: int) -> None:
    thin(plan, latest(plan), FEWER, target)
