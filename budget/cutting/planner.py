"""The planner goes through a conversation and makes the cut that each earlier request had.

The plan after a turn depends on nothing that follows it. So a request that adds a turn and crosses
no limit gets the same edits as the one before, on any replica.
"""

from collections.abc import Callable

from budget.cutting.archive import Archive
from budget.cutting.cuts import (
    COOLDOWN_TURNS,
    KEPT_SHARE,
    LAST_RESORT_CUTS,
    ORDERED_CUTS,
    fold_large_calls,
    shrink_possible_output,
)
from budget.cutting.plan import Plan, PlanLimits
from budget.cutting.quotas import enforce_quotas
from budget.cutting.recall_slots import open_slot, renew_slot, wanted_tokens
from budget.cutting.retrieval import KEEP_ANY, KEEP_SOME, keep_best
from budget.cutting.spans import KEPT, Conversation, Kind, Span
from budget.cutting.summary_schedule import fold_periodically, note_summary_due
from budget.cutting.tiers import CURRENT_SHARE, share_by_tier
from budget.pools import Pool

_BEFORE_LAST_RESORTS = frozenset({"shrink_retrieval", "clear_tool_results", "compress_history"})
_LEAST_KEPT_SHARE = 0.4
_DEEP_KEPT_SHARE = 0.5
_HOPELESS_RATIO = 1.2  # a small output limit lets a prompt pass its budget by less than this
_RECORD_SHARE = 0.2
_RECORD_SHARE_OF_QUOTA = 0.1
_MAX_RECORD_TOKENS = 4096
# History leaves this share of the room free for per-request passages, if retrieval is cut first.
_PASSAGE_SHARE = 0.125
# If that is too little, the plan is made again with each larger share: a cache miss costs less than
# an answer without its source. The shares are few and fixed, so that later turns pick the same one.
_PASSAGE_FALLBACK_SHARES = (0, 0.3, 0.6, 0.9)
# Quotas and the trigger cause at most this many steps in this many turns. The budget may add more.
_MAX_STEPS, _RATE_WINDOW_TURNS = 5, 12
_EXEMPT_TURNS = 3
_FEW_TOOLS = 3
_SMALL_RESULT_TOKENS = 500


def make_plan(conversation: Conversation, limits: PlanLimits, count: Callable[[str], int]) -> Plan:
    per_request = _per_request_passages(conversation)
    plans = []
    for least_share in _PASSAGE_FALLBACK_SHARES:
        plans.append(plan := Plan(conversation, limits, count, withheld=frozenset(per_request)))
        planner = _Planner(plan, limits, bool(per_request), least_share)
        for _ in conversation.turns:
            planner.add_turn()
            if plan.turn == limits.deep_turn > 0:
                planner.cut_deep()
        if not per_request or planner.add_per_request(per_request):
            return plan
    fitting = (plan for plan in plans if plan.tokens <= limits.tokens)
    return max(fitting, key=lambda plan: plan.used(Pool.RETRIEVAL), default=plans[-1])


def exempt_turns(conversation: Conversation, tools: int) -> int:
    """Returns how many opening turns are too few, or too light, to be worth an optional cut."""
    if not 1 <= tools <= _FEW_TOOLS:
        return _EXEMPT_TURNS + 1
    for number, turn in enumerate(conversation.turns):
        results = (s for s in turn.spans if s.kind is not Kind.TOOL_CALL and s.tool)
        if any(span.tokens >= _SMALL_RESULT_TOKENS for span in results):
            return max(number, _EXEMPT_TURNS + 1)
    return max(len(conversation.turns), _EXEMPT_TURNS + 1)


def _per_request_passages(conversation: Conversation) -> list[Span]:
    """Returns the passages that the next request will not hold.

    They are `documents`, and those that a client adds to the newest question alone.
    """
    *earlier, newest = conversation.turns
    added = [span for span in newest.spans if span.kind is Kind.PASSAGE and not span.tool]
    # Turn 0 may hold a standing document, which says nothing about later questions.
    spans = (span for turn in earlier[1:] for span in turn.spans)
    if added and (not earlier or any(s.kind is Kind.PASSAGE and not s.tool for s in spans)):
        added = []
    return [*conversation.passages, *added]


class _Planner:
    def __init__(
        self, plan: Plan, limits: PlanLimits, has_per_request: bool, least_share: float
    ) -> None:
        self._plan, self._limits = plan, limits
        self._has_per_request, self._least_share = has_per_request, least_share
        self._reserves_room = has_per_request or limits.expects_passages
        self._has_options = bool(limits.quotas or limits.summary_turns or limits.trigger_share < 1)
        self._next_try_turn = 0
        self._archive = Archive(plan) if "archive_user_text" in limits.order else None
        shared = (limits.quotas.get(pool) for pool in (Pool.TOOL_RESULTS, Pool.HISTORY))
        caps = (int(quota * _RECORD_SHARE_OF_QUOTA) for quota in shared if quota)
        self._max_record_tokens = min((_MAX_RECORD_TOKENS, *(() if limits.borrow else caps)))

    def add_turn(self) -> None:
        """Adds the next turn to the plan, and makes a step if that crosses a limit."""
        plan, limits = self._plan, self._limits
        plan.advance()
        if plan.max_slot_tokens and plan.conversation.turns[plan.turn].question:
            open_slot(plan)
        if self._reserves_room and plan.turn and not self._has_per_request:
            # A conversation that keeps its passages pays for them as they come.
            self._reserves_room = all(span.kind is not Kind.PASSAGE for span in plan.newest)
        if not (self._has_options or self._reserves_room) and plan.tokens <= limits.tokens:
            return
        changes, record_cap_tokens = plan.changes, plan.record_cap_tokens
        is_over = plan.tokens > limits.tokens - self._reserved_for_passages()
        if is_over and self._was_refused():
            return
        if is_over and self._archive:
            most_tokens = limits.tokens - self._reserved_for_passages() - wanted_tokens(plan)
            plan.apply("archive_user_text", self._archive.make_room, most_tokens)
        room, reserved = max(0, limits.tokens - plan.kept_tokens), self._reserved_for_passages()
        trigger_tokens = limits.tokens - reserved
        if options_apply := is_over or (self._options_apply() and not self._is_rate_limited()):
            # Pinned text must not use up all the room under a low trigger.
            least = plan.kept_tokens + int((room - reserved) * limits.trigger_share / 2)
            trigger_tokens = min(
                trigger_tokens, max(int(limits.tokens * limits.trigger_share) - reserved, least)
            )

        is_due = is_over or (plan.tokens > trigger_tokens and plan.turn >= self._next_try_turn)
        plan.record_cap_tokens = min(int(room * _RECORD_SHARE), self._max_record_tokens)
        last_trigger_tokens, plan.trigger_tokens = plan.trigger_tokens, trigger_tokens
        if options_apply and limits.summary_turns:
            fold_periodically(plan, limits)
        if options_apply and not limits.borrow:
            enforce_quotas(plan, limits.quotas, is_urgent=is_over)
        if is_over or ((is_due or plan.changes > changes) and plan.tokens > trigger_tokens):
            self._cut_to_trigger(trigger_tokens)
        if is_over or plan.changes > changes:
            self._end_step()
        else:
            # Records and the room for recall do not change between steps.
            plan.record_cap_tokens, plan.trigger_tokens = record_cap_tokens, last_trigger_tokens
        if limits.summary_turns:
            note_summary_due(plan, limits, trigger_tokens)

    def cut_deep(self) -> None:
        """Takes a step to a part of the history, as if the budget were that much smaller."""
        plan, trigger_tokens = self._plan, self._plan.trigger_tokens
        room = int((plan.tokens - plan.kept_tokens) * _DEEP_KEPT_SHARE / KEPT_SHARE)
        plan.trigger_tokens = plan.kept_tokens + room
        plan.record_cap_tokens = min(int(room * _RECORD_SHARE), self._max_record_tokens)
        self._cut_to_trigger(plan.trigger_tokens)
        self._end_step()
        plan.trigger_tokens = trigger_tokens

    def _end_step(self) -> None:
        plan = self._plan
        if plan.step_turns[-1:] != [plan.turn]:
            plan.step_turns.append(plan.turn)
        plan.apply("compress_history", lambda plan, _: plan.fold_passed_over(), 0)
        renew_slot(plan)

    def add_per_request(self, passages: list[Span]) -> bool:
        """Adds the per-request passages and cuts them to fit.

        Returns False if the history should have left them more room.
        """
        plan, limits = self._plan, self._limits
        plan.admit(passages)
        before, quota = plan.tokens, limits.quotas.get(Pool.RETRIEVAL)
        if before <= limits.tokens and not self._options_apply():
            return True
        if quota and not limits.borrow:
            keep_best(plan, passages, KEEP_SOME, plan.total_with(Pool.RETRIEVAL, quota))
        had_room = plan.tokens <= limits.tokens
        if "shrink_retrieval" in limits.order:
            keep_best(plan, passages, KEEP_SOME, int(limits.tokens * limits.trigger_share))
            if "compress_history" not in limits.order[: limits.order.index("shrink_retrieval")]:
                had_room = plan.tokens <= limits.tokens
            keep_best(plan, passages, KEEP_ANY, limits.tokens)
        plan.saved["shrink_retrieval"] += before - plan.tokens
        return had_room

    def _cut_to_trigger(self, trigger_tokens: int) -> None:
        """Makes the configured cuts in order, then the last resorts if the plan is still over."""
        plan, order = self._plan, self._limits.order
        # Recall gets the room that the cuts leave, and so takes none from the newest turn.
        held_tokens, plan.recall_tokens = plan.recall_tokens, 0
        recall_tokens = min(wanted_tokens(plan), max(0, trigger_tokens - plan.kept_tokens) * 2 // 3)
        target_tokens = _target_tokens(plan, trigger_tokens - recall_tokens)
        if "tiers" in order:
            share_by_tier(plan, target_tokens, trigger_tokens)
            target_tokens = target_tokens if plan.tokens > trigger_tokens else trigger_tokens
        for name in order:
            if name == "clear_tool_results" and "compress_history" in order:
                plan.apply("compress_history", fold_large_calls, target_tokens)
            if name in ORDERED_CUTS:
                plan.apply(name, ORDERED_CUTS[name], target_tokens)
        if self._limits.borrow and plan.tokens > trigger_tokens:
            enforce_quotas(plan, self._limits.quotas, is_urgent=plan.tokens > plan.limits.tokens)
        if self._archive:
            plan.apply("shrink_unread_results", shrink_possible_output, plan.limits.tokens)
        if _BEFORE_LAST_RESORTS.issubset(order):
            for resort, cut in LAST_RESORT_CUTS.items():
                plan.apply(resort, cut, plan.limits.tokens)
        if self._archive:
            plan.apply("archive_user_text", self._archive.make_fit, plan.limits.tokens)
        if plan.tokens > trigger_tokens:
            self._next_try_turn = plan.turn + COOLDOWN_TURNS
        plan.recall_tokens = held_tokens

    def _was_refused(self) -> bool:
        """An earlier question that could never fit got no prompt, so nothing is cut for it."""
        plan = self._plan
        typed = (s for s in plan.newest if s.kind is Kind.USER_TEXT and not s.pinned)
        tokens = plan.pinned_tokens + plan.cost(s for s in typed if not s.may_be_output)
        return tokens > self._limits.tokens * _HOPELESS_RATIO and plan.turn + 1 < len(
            plan.conversation.turns
        )

    def _options_apply(self) -> bool:
        """Returns whether quotas, the trigger and summaries apply yet."""
        return self._plan.turn >= self._limits.exempt_turns or bool(self._plan.step_turns)

    def _is_rate_limited(self) -> bool:
        turn, steps = self._plan.turn, self._plan.step_turns
        return len(steps) >= _MAX_STEPS and turn - steps[-_MAX_STEPS] < _RATE_WINDOW_TURNS

    def _reserved_for_passages(self) -> int:
        room = max(0, self._limits.tokens - self._plan.kept_tokens)
        quota = self._limits.quotas.get(Pool.RETRIEVAL)
        if not self._reserves_room:
            tokens = 0
        elif self._limits.order[:1] == ("shrink_retrieval",):
            tokens = min(int(room * _PASSAGE_SHARE), quota or room)
        else:
            tokens = min(quota, room // 2) if quota else int(room * CURRENT_SHARE)
        return max(tokens, int(room * self._least_share))


def _target_tokens(plan: Plan, trigger_tokens: int) -> int:
    """Returns the size that a step cuts to. A large newest turn raises it, to spare the history."""
    room = trigger_tokens - plan.kept_tokens
    newest = plan.cost(s for s in plan.newest if s.kind not in KEPT)
    kept = max(room * KEPT_SHARE, newest + (room - newest) * _LEAST_KEPT_SHARE)
    return min(trigger_tokens, plan.kept_tokens + int(kept))
