"""Replays a conversation turn by turn, making the cut that each earlier request would have had.

The plan after a turn depends on nothing that follows it. So a request that adds a turn and
crosses no limit gets the same edits as the one before, on any replica.
"""

from collections.abc import Callable

from budget.cutting.limits import Limits
from budget.cutting.plan import Plan
from budget.cutting.quotas import Quotas
from budget.cutting.retrieval import FEWER, NONE_LEFT, thin
from budget.cutting.schedule import fold_periodically, note_summary_due
from budget.cutting.spans import PINNED, Conversation, Kind, Span
from budget.cutting.steps import KEPT_SHARE, LAST_RESORTS, REST_TURNS, STEPS
from budget.cutting.tiers import CURRENT_SHARE, share_by_tier
from budget.pools import Pool

_LEAST_KEPT_SHARE = 0.4
_RECORD_SHARE = 0.15
_RECORD_SHARE_OF_QUOTA = 0.1
_MAX_RECORD_TOKENS = 4096
# Earlier turns are charged a fixed share of the room for passages that change with every request:
# this one where retrieval is the first to give way, and else the share that `tiers` gives them.
_PASSAGE_SHARE = 0.125
# Where that is too little, at least each of these in turn: a cache miss costs less than an answer
# without its source. They are few and fixed, so that a later turn can land on the same one.
_PASSAGE_RUNGS = (0, 0.3, 0.6, 0.9)
# Only the budget itself may bring more steps than this in so many turns.
_MOST_STEPS, _PACED_TURNS = 5, 12


def walk(conversation: Conversation, limits: Limits, count: Callable[[str], int]) -> Plan:
    """The plan for the newest turn."""
    passing = _passing(conversation)
    plans = []
    for least_share in _PASSAGE_RUNGS:
        plans.append(plan := Plan(conversation, limits, count, withheld=frozenset(passing)))
        walker = _Walker(plan, limits, bool(passing), least_share)
        for _ in conversation.turns:
            walker.take_turn()
        if not passing or walker.take_passing(passing):
            return plan
    fitting = (plan for plan in plans if plan.tokens <= limits.tokens)
    return max(fitting, key=lambda plan: plan.used(Pool.RETRIEVAL), default=plans[-1])


def _passing(conversation: Conversation) -> list[Span]:
    """Passages that the next request will not hold: `documents`, and those of a client that adds
    them to the newest question alone."""
    *earlier, newest = conversation.turns
    added = [span for span in newest.spans if span.kind is Kind.PASSAGE and not span.tool]
    # Turn 0 may hold a standing document, which says nothing about later questions.
    spans = (span for turn in earlier[1:] for span in turn.spans)
    if added and (not earlier or any(s.kind is Kind.PASSAGE and not s.tool for s in spans)):
        added = []
    return [*conversation.passages, *added]


class _Walker:
    def __init__(self, plan: Plan, limits: Limits, has_passing: bool, least_share: float) -> None:
        self._plan, self._limits = plan, limits
        self._quotas = Quotas(plan, limits.quotas)
        self._has_passing, self._least_share = has_passing, least_share
        self._holds_room = has_passing or limits.expects_passages
        self._has_options = bool(limits.quotas or limits.summary_turns or limits.trigger_share < 1)
        self._rests_until_turn = 0
        shared = (limits.quotas.get(pool) for pool in (Pool.TOOL_RESULTS, Pool.HISTORY))
        caps = (int(quota * _RECORD_SHARE_OF_QUOTA) for quota in shared if quota)
        self._max_record_tokens = min((_MAX_RECORD_TOKENS, *(() if limits.borrow else caps)))

    def take_turn(self) -> None:
        plan, limits = self._plan, self._limits
        plan.advance()
        if self._holds_room and plan.turn and not self._has_passing:
            # A conversation that keeps its passages pays for them as they come.
            self._holds_room = all(span.kind is not Kind.PASSAGE for span in plan.newest)
        if not (self._has_options or self._holds_room) and plan.tokens <= limits.tokens:
            return
        room = max(0, limits.tokens - plan.pinned_tokens)
        held = max(self._held_for_passages(room), int(room * self._least_share))
        trigger_tokens = limits.tokens - held
        is_over = plan.tokens > trigger_tokens
        if is_bound := is_over or (self._is_bound() and not self._is_hurried()):
            # Pinned text must not use up all the room under a low trigger.
            least = plan.pinned_tokens + int((room - held) * limits.trigger_share / 2)
            trigger_tokens = min(
                trigger_tokens, max(int(limits.tokens * limits.trigger_share) - held, least)
            )

        is_due = is_over or (plan.tokens > trigger_tokens and plan.turn >= self._rests_until_turn)
        changes, record_cap_tokens = plan.changes, plan.record_cap_tokens
        plan.record_cap_tokens = min(int(room * _RECORD_SHARE), self._max_record_tokens)
        if is_bound and limits.summary_turns:
            fold_periodically(plan, limits)
        if is_bound and not limits.borrow:
            self._quotas.enforce(is_urgent=is_over)
        if (is_due or plan.changes > changes) and plan.tokens > trigger_tokens:
            self._overflow(trigger_tokens)
        if is_over or plan.changes > changes:
            plan.steps.append(plan.turn)
        else:
            plan.record_cap_tokens = record_cap_tokens  # the records hold still between steps
        if limits.summary_turns:
            note_summary_due(plan, limits, trigger_tokens)

    def take_passing(self, passages: list[Span]) -> bool:
        """Whether the room held was enough for the passages that are to outlast the history."""
        plan, limits = self._plan, self._limits
        plan.admit(passages)
        before, quota = plan.tokens, limits.quotas.get(Pool.RETRIEVAL)
        if before <= limits.tokens and not self._is_bound():
            return True
        if quota and not limits.borrow:
            thin(plan, passages, FEWER, plan.total_with(Pool.RETRIEVAL, quota))
        had_room = plan.tokens <= limits.tokens
        if "shrink_retrieval" in limits.order:
            thin(plan, passages, FEWER, int(limits.tokens * limits.trigger_share))
            if "compress_history" not in limits.order[: limits.order.index("shrink_retrieval")]:
                had_room = plan.tokens <= limits.tokens
            thin(plan, passages, NONE_LEFT, limits.tokens)
        plan.saved["shrink_retrieval"] += before - plan.tokens
        return had_room

    def _overflow(self, trigger_tokens: int) -> None:
        plan, order = self._plan, self._limits.order
        target = _target(plan, trigger_tokens)
        if "tiers" in order:
            share_by_tier(plan, target, trigger_tokens)
            target = target if plan.tokens > trigger_tokens else trigger_tokens
        for name in order:
            if name in STEPS:
                plan.run(name, STEPS[name], target)
        if self._limits.borrow and plan.tokens > trigger_tokens:
            self._quotas.enforce(is_urgent=plan.tokens > plan.limit_tokens)
        if STEPS.keys() <= set(order):
            for resort, step in LAST_RESORTS.items():
                plan.run(resort, step, plan.limit_tokens)
        if plan.tokens > trigger_tokens:
            self._rests_until_turn = plan.turn + REST_TURNS

    def _is_bound(self) -> bool:
        return self._plan.turn >= self._limits.exempt_turns or bool(self._plan.steps)

    def _is_hurried(self) -> bool:
        steps = self._plan.steps
        return len(steps) >= _MOST_STEPS and self._plan.turn - steps[-_MOST_STEPS] < _PACED_TURNS

    def _held_for_passages(self, room: int) -> int:
        if not self._holds_room:
            return 0
        quota = self._limits.quotas.get(Pool.RETRIEVAL)
        if self._limits.order[:1] == ("shrink_retrieval",):
            return min(int(room * _PASSAGE_SHARE), quota or room)
        return min(quota, room // 2) if quota else int(room * CURRENT_SHARE)


def _target(plan: Plan, trigger_tokens: int) -> int:
    """A large newest turn raises the target, so that it does not push out all that came before."""
    room = trigger_tokens - plan.pinned_tokens
    newest = plan.cost(s for s in plan.newest if s.kind not in PINNED)
    kept = max(room * KEPT_SHARE, newest + (room - newest) * _LEAST_KEPT_SHARE)
    return min(trigger_tokens, plan.pinned_tokens + int(kept))
