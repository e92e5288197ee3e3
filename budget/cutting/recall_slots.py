"""A plan holds room for recall without searching, so that what recall finds never moves a cut."""

from budget.cutting.plan import Plan, RecallSlot

_SHARE = 0.2
_MAX_TOKENS = 2048
_LEAST_TOKENS = 64
# Keeping an old block brings the next step nearer, which costs about this much for each token.
_KEEPING_COST = 1.5


def wanted_tokens(plan: Plan) -> int:
    """Returns the room that the newest question should have for recall."""
    if not (plan.limits.recall and plan.question):
        return 0
    return max(0, min(int((plan.trigger_tokens - plan.pinned_tokens) * _SHARE), _MAX_TOKENS))


def open_slot(plan: Plan) -> None:
    """Holds room for a new question. The last one's block stays if a long tool loop followed it."""
    tokens = _useful_tokens(plan)
    if slots := plan.recall_slots:
        last = slots[-1]
        loop = plan.last_turns(plan.turn - last.question[0].turn)
        recomputed = plan.cost(span for span in loop if span.turn < plan.turn)
        if recomputed < last.tokens * _KEEPING_COST or plan.tokens + tokens > plan.trigger_tokens:
            slots = slots[:-1]
    _hold(plan, slots, tokens)


def renew_slot(plan: Plan) -> None:
    """A step changes the prefix anyway, so it drops old blocks. The newest gets what is free."""
    free_tokens = plan.trigger_tokens - plan.tokens + plan.recall_tokens
    _hold(plan, (), min(_useful_tokens(plan), free_tokens))


def _useful_tokens(plan: Plan) -> int:
    left = plan.trigger_tokens - plan.kept_tokens
    return min(wanted_tokens(plan), plan.cut_text_tokens * 3 // 4, left * 2 // 3)


def _hold(plan: Plan, slots: tuple[RecallSlot, ...], tokens: int) -> None:
    if tokens >= _LEAST_TOKENS:
        slots = (*slots, RecallSlot(plan.question, tokens))
    plan.recall_slots, plan.recall_tokens = slots, sum(slot.tokens for slot in slots)
