"""A plan holds room for recall without searching, so that what recall finds never moves a cut."""

from budget.cutting.plan import Plan, RecallSlot

_SHARE = 0.2
_MAX_TOKENS = 2048
_LEAST_TOKENS = 64
# Keeping an old block brings the next step nearer, which costs about this much for each token.
_KEEPING_COST = 1.5


def wanted_tokens(plan: Plan) -> int:
    """Returns the room that the newest question should have for recall."""
    return _share_tokens(plan) if plan.question else 0


def open_slot(plan: Plan) -> None:
    """Holds room for a new question. The last one's block stays if a long tool loop followed it."""
    slots, tokens = plan.recall_slots, _useful_tokens(plan)
    if slots and (last := slots[-1]).turn + 1 == plan.turn and last.tokens == tokens:
        last.question, last.turn = plan.question, plan.turn  # as on most turns of a chat
        return
    if slots and not _stays(plan, slots[-1], tokens):
        plan.recall_tokens -= slots.pop().tokens
    _hold(plan, tokens)


def renew_slot(plan: Plan) -> None:
    """A step changes the prefix anyway, so it drops old blocks. The newest gets what is free."""
    plan.recall_slots.clear()
    plan.recall_tokens = 0
    plan.max_slot_tokens = min(_share_tokens(plan), plan.cut_text_tokens * 3 // 4)
    if plan.question:
        _hold(plan, min(_useful_tokens(plan), plan.trigger_tokens - plan.tokens))


def _share_tokens(plan: Plan) -> int:
    room = max(0, plan.trigger_tokens - plan.pinned_tokens)
    return min(int(room * _SHARE), _MAX_TOKENS) if plan.limits.recall else 0


def _useful_tokens(plan: Plan) -> int:
    return min(plan.max_slot_tokens, (plan.trigger_tokens - plan.kept_tokens) * 2 // 3)


def _stays(plan: Plan, slot: RecallSlot, new_tokens: int) -> bool:
    loop = plan.last_turns(plan.turn - slot.turn)
    recomputed = plan.cost(span for span in loop if span.turn < plan.turn)
    has_room = plan.tokens + new_tokens <= plan.trigger_tokens
    return has_room and recomputed >= slot.tokens * _KEEPING_COST


def _hold(plan: Plan, tokens: int) -> None:
    if tokens >= _LEAST_TOKENS:
        plan.recall_slots.append(RecallSlot(plan.question, plan.question[0].turn, tokens))
        plan.recall_tokens += tokens
