"""Replays a conversation turn by turn, making the cut that each earlier request would have had.

The plan after a turn depends on nothing that follows it. So a request that adds a turn and
crosses no limit gets the same edits as the one before, on any replica.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from budget.cutting.plan import Plan
from budget.cutting.spans import PINNED, Conversation
from budget.cutting.steps import KEPT_SHARE, LAST_RESORTS, Step, shrink_retrieval

_LEAST_KEPT_SHARE = 0.4
_RECORD_SHARE = 0.15
_MAX_RECORD_TOKENS = 4096
# Passages change with every request, so earlier turns are charged this share of the room for them.
_PASSAGE_SHARE = 0.125


def walk(
    conversation: Conversation, limit: int, order: Sequence[Step], count: Callable[[str], int]
) -> tuple[Plan, Counter[str]]:
    """The plan for the newest turn, and about how much each step has saved."""
    plan = Plan(conversation, limit, count)
    saved: Counter[str] = Counter()

    def run(steps: Sequence[Step], target: int) -> None:
        for step in steps:
            if (before := plan.tokens) > target:
                step(plan, target)
                saved[step.__name__] += before - plan.tokens

    passage_share = _PASSAGE_SHARE if conversation.passages else 0
    for _ in conversation.turns:
        plan.advance()
        room = max(0, limit - plan.pinned_tokens)
        trigger = limit - int(room * passage_share)
        if plan.tokens > trigger:
            plan.stepped_at = plan.turn
            plan.record_cap = min(int(room * _RECORD_SHARE), _MAX_RECORD_TOKENS)
            run(order, _target(plan, trigger))
            run(LAST_RESORTS, limit)
    plan.admit(conversation.passages)
    run([shrink_retrieval], limit)
    return plan, +saved


def _target(plan: Plan, trigger: int) -> int:
    """A large newest turn raises the target, so that it does not push out all that came before."""
    room = trigger - plan.pinned_tokens
    newest = sum(plan.size(s) + s.frame_tokens for s in plan.newest if s.kind not in PINNED)
    kept = max(room * KEPT_SHARE, newest + (room - newest) * _LEAST_KEPT_SHARE)
    return min(trigger, plan.pinned_tokens + int(kept))
