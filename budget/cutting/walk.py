"""Replays a conversation turn by turn, making the cut that each earlier request would have had.

The plan after a turn depends on nothing that follows it. So a request that adds a turn and
crosses no limit gets the same edits as the one before, on any replica.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from budget.cutting.plan import Plan
from budget.cutting.spans import PINNED, Conversation
from budget.cutting.steps import KEPT_SHARE, LAST_RESORTS, Step, shrink_retrieval

_RECORD_SHARE = 0.2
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
    unread = (span for span in plan.newest if span.kind not in PINNED)
    fixed = plan.pinned_tokens + sum(plan.size(span) + span.frame_tokens for span in unread)
    return min(trigger, fixed + int((trigger - fixed) * KEPT_SHARE))
