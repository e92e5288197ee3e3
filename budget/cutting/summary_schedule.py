"""The summary schedule says when turns are folded for a summary, and when one must be written."""

from budget.cutting.cuts import RECENT_TURNS
from budget.cutting.plan import Plan, PlanLimits
from budget.cutting.spans import KEPT
from budget.pools import Pool

_NEAR_SHARE = 0.8


def fold_periodically(plan: Plan, limits: PlanLimits) -> None:
    """Folds all but the recent turns every `summary_turns` turns, if they outweigh a summary."""
    if plan.turn - plan.last_fold_turn < limits.summary_turns:
        return
    older = plan.conversation.turns[plan.first_unfolded_turn : plan.turn + 1 - RECENT_TURNS]
    spans = (span for turn in older for span in turn.spans if span.kind not in KEPT)
    if plan.cost(spans) > 2 * limits.summary_tokens:
        before = plan.tokens
        for _ in older:
            plan.fold_oldest()
        plan.saved["compress_history"] += before - plan.tokens


def note_summary_due(plan: Plan, limits: PlanLimits, trigger_tokens: int) -> None:
    """Adds this turn to `plan.summary_turns` if a step will soon want a summary up to here."""
    last = plan.summary_turns[-1] if plan.summary_turns else 0
    since_fold = plan.turn - plan.last_fold_turn
    is_periodic = (since_fold + RECENT_TURNS) % limits.summary_turns == 0
    is_behind = last < plan.first_unfolded_turn - 1
    is_stale = last <= plan.last_step_turn and plan.turn - last >= RECENT_TURNS
    options_apply = plan.turn + RECENT_TURNS >= limits.exempt_turns or bool(plan.step_turns)
    is_wanted = is_behind or (is_periodic and options_apply)
    if is_wanted or (is_stale and _is_near(plan, limits, trigger_tokens)):
        plan.summary_turns.append(plan.turn)


def _is_near(plan: Plan, limits: PlanLimits, trigger_tokens: int) -> bool:
    quota = None if limits.borrow else limits.quotas.get(Pool.HISTORY)
    if quota and plan.used(Pool.HISTORY) > quota * _NEAR_SHARE:
        return True
    return plan.tokens - plan.kept_tokens > (trigger_tokens - plan.kept_tokens) * _NEAR_SHARE
