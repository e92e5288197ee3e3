"""When older turns give way to a summary, and when one must be written to be ready by then."""

from budget.cutting.limits import Limits
from budget.cutting.plan import Plan
from budget.cutting.spans import PINNED
from budget.cutting.steps import RECENT_TURNS
from budget.pools import Pool

_NEAR_SHARE = 0.8


def fold_periodically(plan: Plan, limits: Limits) -> None:
    if plan.turn - plan.folded_at < limits.summary_turns:
        return
    older = plan.conversation.turns[plan.first_whole_turn : plan.turn + 1 - RECENT_TURNS]
    spans = (span for turn in older for span in turn.spans if span.kind not in PINNED)
    if plan.cost(spans) > 2 * limits.summary_tokens:
        before = plan.tokens
        for _ in older:
            plan.fold()
        plan.saved["compress_history"] += before - plan.tokens


def note_summary_due(plan: Plan, limits: Limits, trigger_tokens: int) -> None:
    """Adds this turn to those up to which a summary should be written, if one is due."""
    last = plan.summary_turns[-1] if plan.summary_turns else 0
    since_fold = plan.turn - plan.folded_at
    is_periodic = (since_fold + RECENT_TURNS) % limits.summary_turns == 0
    is_behind = last < plan.first_whole_turn - 1
    is_stale = last <= plan.stepped_at and plan.turn - last >= RECENT_TURNS
    is_bound = plan.turn + RECENT_TURNS >= limits.exempt_turns or bool(plan.steps)
    if (
        (is_periodic and is_bound)
        or is_behind
        or (is_stale and _is_near(plan, limits, trigger_tokens))
    ):
        plan.summary_turns.append(plan.turn)


def _is_near(plan: Plan, limits: Limits, trigger_tokens: int) -> bool:
    quota = None if limits.borrow else limits.quotas.get(Pool.HISTORY)
    if quota and plan.used(Pool.HISTORY) > quota * _NEAR_SHARE:
        return True
    return plan.tokens - plan.pinned_tokens > (trigger_tokens - plan.pinned_tokens) * _NEAR_SHARE
