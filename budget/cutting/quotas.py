"""A quota cut brings a pool down to its quota. It takes a plan and the quota in tokens."""

from collections.abc import Mapping

from budget.cutting.cuts import COOLDOWN_TURNS, KEPT_SHARE, RECENT_TURNS
from budget.cutting.plan import Plan
from budget.cutting.retrieval import shrink_earlier_passages, shrink_latest_passages
from budget.cutting.spans import POOLS, Kind
from budget.pools import Pool

_WHOLE_RESULTS = 2
# The share of the results' quota that their records may take before their turns are folded.
_RECORDS_SHARE = 0.4


def enforce_quotas(plan: Plan, quotas: Mapping[Pool, int], *, is_urgent: bool) -> None:
    """Cuts each pool that is over its quota. `is_urgent` means that the total is over as well."""
    for pool, name, cut, kept_turns in _QUOTA_CUTS:
        quota = quotas.get(pool)
        if quota is None or plan.used(pool) <= quota:
            continue
        # A quota that no cut can meet must not cause a cache miss on every turn.
        least_tokens = _recent_tokens(plan, pool, kept_turns) + plan.record_tokens_in(pool)
        is_cooling_down = plan.step_turns and plan.turn - plan.last_step_turn < COOLDOWN_TURNS
        if is_urgent or not (least_tokens > quota and is_cooling_down):
            before = plan.tokens
            cut(plan, quota)
            plan.saved[name] += before - plan.tokens


def _cut_history(plan: Plan, quota: int) -> None:
    while plan.unfolded_turns > RECENT_TURNS:
        plan.fold_oldest()


def _cut_retrieval(plan: Plan, quota: int) -> None:
    shrink_earlier_passages(plan, plan.total_with(Pool.RETRIEVAL, int(quota * KEPT_SHARE)))
    shrink_latest_passages(plan, plan.total_with(Pool.RETRIEVAL, quota))


def _cut_tool_results(plan: Plan, quota: int) -> None:
    pool = Pool.TOOL_RESULTS
    read = [
        span
        for turn in plan.conversation.turns[plan.first_uncleared_turn : plan.turn]
        for span in turn.spans
        if span.kind in (Kind.TOOL_RESULT, Kind.MEDIA) and plan.is_worth_clearing(span)
    ]
    newest = read[-_WHOLE_RESULTS:]
    for span in read[:-_WHOLE_RESULTS]:
        plan.clear(span)
    unread = _recent_tokens(plan, pool, 1)
    while plan.unfolded_turns > RECENT_TURNS:
        whole = unread + sum(plan.size(span) for span in newest if not plan.is_folded(span))
        if plan.used(pool) - whole <= quota * _RECORDS_SHARE:
            break
        plan.fold_oldest()
    plan.first_uncleared_turn = newest[0].turn if newest else plan.turn
    # The newest results stay if that leaves room for two more rounds of their size. One round is
    # enough for the very newest if there has been no step lately.
    had_pause = not plan.step_turns or plan.turn - plan.last_step_turn >= RECENT_TURNS
    for span in newest:
        rounds = 1 if had_pause and span is newest[-1] else 2
        spare = rounds * max(unread, plan.size(span))
        if plan.used(pool) + spare > quota and not plan.is_folded(span):
            plan.clear(span)


# Each row is a pool, the name under which its saving is reported, its cut, and the number of recent
# turns that the cut never touches. History is first, as a fold removes results and passages too.
_QUOTA_CUTS = (
    (Pool.HISTORY, "compress_history", _cut_history, RECENT_TURNS),
    (Pool.RETRIEVAL, "shrink_retrieval", _cut_retrieval, 0),
    (Pool.TOOL_RESULTS, "clear_tool_results", _cut_tool_results, 1),
)


def _recent_tokens(plan: Plan, pool: Pool, turns: int) -> int:
    return plan.cost(span for span in plan.last_turns(turns) if POOLS[span.kind] is pool)
