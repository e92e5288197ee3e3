"""The `tiers` preset shares the window among older history, recent turns and the newest turn."""

from functools import partial

from budget.cutting.cuts import clear_tool_results, compress_history, shrink_unread_results
from budget.cutting.plan import Plan
from budget.cutting.retrieval import shrink_earlier_passages, shrink_latest_passages
from budget.cutting.spans import KEPT, Kind

CURRENT_SHARE = 0.3
_RECENT_SHARE = 0.25
_RECENT_TURNS = 5
_CURRENT_KINDS = (Kind.TOOL_RESULT, Kind.PASSAGE, Kind.MEDIA)


def share_by_tier(plan: Plan, target_tokens: int, trigger_tokens: int) -> None:
    """Cuts older history first. The other two tiers lose only what exceeds their share."""
    fold_older = partial(compress_history, kept_turns=_RECENT_TURNS)
    plan.apply("compress_history", fold_older, target_tokens)

    current = plan.cost(s for s in plan.newest if s.kind in _CURRENT_KINDS)
    recent = plan.cost(s for s in plan.last_turns(_RECENT_TURNS) if s.kind not in KEPT) - current
    target = max(target_tokens, plan.tokens - recent + int(plan.limits.tokens * _RECENT_SHARE))
    plan.apply("shrink_retrieval", shrink_earlier_passages, target)
    plan.apply("clear_tool_results", clear_tool_results, target)
    plan.apply("compress_history", compress_history, target)

    target = max(trigger_tokens, plan.tokens - current + int(plan.limits.tokens * CURRENT_SHARE))
    plan.apply("shrink_retrieval", shrink_latest_passages, target)
    plan.apply("shrink_unread_results", shrink_unread_results, max(target, plan.limits.tokens))
