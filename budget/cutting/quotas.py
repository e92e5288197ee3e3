"""What is done to a pool that is over its quota."""

from collections.abc import Mapping

from budget.cutting.plan import Plan
from budget.cutting.retrieval import FEWER, latest, shrink_earlier, thin
from budget.cutting.spans import POOLS, Kind, Span
from budget.cutting.steps import KEPT_SHARE, RECENT_TURNS, REST_TURNS
from budget.pools import Pool

_WHOLE_RESULTS = 2
# The share of the results' quota that their records may take before their turns are folded.
_RECORDS_SHARE = 0.4


class Quotas:
    def __init__(self, plan: Plan, quotas: Mapping[Pool, int]) -> None:
        self._plan, self._quotas = plan, quotas
        self._cleared_before_turn = 0
        # A fold takes results and passages with it, so it comes first.
        self._actions = (
            (Pool.HISTORY, "compress_history", self._history, RECENT_TURNS),
            (Pool.RETRIEVAL, "shrink_retrieval", self._retrieval, 0),
            (Pool.TOOL_RESULTS, "clear_tool_results", self._results, 1),
        )

    def enforce(self, *, is_urgent: bool) -> None:
        """`is_urgent` when the total is over the budget."""
        plan = self._plan
        for pool, name, action, kept_turns in self._actions:
            quota = self._quotas.get(pool)
            if quota is None or plan.used(pool) <= quota:
                continue
            # A quota that no cut can meet must not cost the cache on every turn.
            is_hopeless = self._recent(pool, kept_turns) + plan.record_tokens_in(pool) > quota
            is_resting = plan.steps and plan.turn - plan.stepped_at < REST_TURNS
            if is_urgent or not (is_hopeless and is_resting):
                before = plan.tokens
                action(quota)
                plan.saved[name] += before - plan.tokens

    def _history(self, quota: int) -> None:
        while self._plan.whole_turns > RECENT_TURNS:
            self._plan.fold()

    def _retrieval(self, quota: int) -> None:
        plan = self._plan
        shrink_earlier(plan, plan.total_with(Pool.RETRIEVAL, int(quota * KEPT_SHARE)))
        thin(plan, latest(plan), FEWER, plan.total_with(Pool.RETRIEVAL, quota))

    def _results(self, quota: int) -> None:
        plan, pool = self._plan, Pool.TOOL_RESULTS
        read = self._read_results()
        newest = read[-_WHOLE_RESULTS:]
        for span in read[:-_WHOLE_RESULTS]:
            plan.clear(span)
        unread = self._recent(pool, 1)
        while plan.whole_turns > RECENT_TURNS:
            whole = unread + sum(plan.size(span) for span in newest if not plan.is_folded(span))
            if plan.used(pool) - whole <= quota * _RECORDS_SHARE:
                break
            plan.fold()
        self._cleared_before_turn = newest[0].turn if newest else plan.turn
        # They stay if that leaves room for two more rounds; the newest, after a lull, for one.
        had_lull = not plan.steps or plan.turn - plan.stepped_at >= RECENT_TURNS
        for span in newest:
            rounds = 1 if had_lull and span is newest[-1] else 2
            spare = rounds * max(unread, plan.size(span))
            if plan.used(pool) + spare > quota and not plan.is_folded(span):
                plan.clear(span)

    def _read_results(self) -> list[Span]:
        plan = self._plan
        return [
            span
            for turn in plan.conversation.turns[self._cleared_before_turn : plan.turn]
            for span in turn.spans
            if span.kind in (Kind.RESULT, Kind.MEDIA) and plan.is_worth_clearing(span)
        ]

    def _recent(self, pool: Pool, turns: int) -> int:
        spans = self._plan.last_turns(turns)
        return self._plan.cost(span for span in spans if POOLS[span.kind] is pool)
