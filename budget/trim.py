"""Cuts one request: plans by estimates, and checks the result with an exact render."""

from dataclasses import replace
from functools import partial
from math import ceil

from budget.chat.write import apply_edits
from budget.config import StepName
from budget.cutting.edits import write_edits
from budget.cutting.limits import Limits, exempt_turns
from budget.cutting.plan import Plan
from budget.cutting.tally import apportion, message_costs
from budget.cutting.walk import walk
from budget.errors import TemplateError
from budget.fitted import Cut, Fitted
from budget.ledger import Ledger
from budget.prompt import ChatRequest
from budget.summaries.history import HistorySummaries

# The walk's limit, as a share of the budget that the tool schemas leave. The first allows for
# small errors in the spans' costs. The others are for a render that is over all the same: they
# are few and fixed, so that the next turn lands on the same one and keeps its prefix.
_RUNGS = (0.99, 0.9, 0.8, 0.65, 0.5, 0.25, 0.0)
_MAX_RENDERS = 4
_QUOTA_RUNG = 0.98
# A suffix is charged in whole blocks, so that a token more or less does not move the steps.
_SUFFIX_BLOCK_TOKENS = 64


class Trim:
    def __init__(
        self,
        ledger: Ledger,
        request: ChatRequest,
        uncut: Fitted,
        summaries: HistorySummaries | None,
    ) -> None:
        self._ledger, self._rules = ledger, ledger.rules
        self._request, self._uncut, self._summaries = request, uncut, summaries
        self._conversation = ledger.read(request, for_cut=True)
        self._exempt_turns = 0
        if self._rules.cuts_within_budget:
            self._exempt_turns = exempt_turns(self._conversation, len(uncut.tools or ()))

    def run(self, order: tuple[StepName, ...]) -> Fitted:
        """The mildest cut whose exact render fits, or else the smallest prompt that was reached."""
        if self._is_within_limits():
            return self._uncut
        head, budget = self._conversation.head_tokens, self._rules.budget
        room = budget - head - self._suffix_tokens()
        best, rung = self._uncut, _RUNGS[0]
        for renders_left in reversed(range(_MAX_RENDERS)):
            limits = self._limits(head + int(room * rung), order)
            plan = walk(self._conversation, limits, self._ledger.counter.count)
            fitted = self._render(plan)
            best = min(best, fitted, key=lambda fitted: fitted.prompt.tokens)
            if best.prompt.tokens <= budget or rung == 0:
                break
            # The costs were too low by about this factor.
            needed = (plan.tokens - head) / max(1, fitted.prompt.tokens - head)
            lower = (r for r in _RUNGS if r < rung and r <= needed)
            rung = next(lower, 0) if renders_left > 1 else 0
        return best

    def _is_within_limits(self) -> bool:
        rules, tokens = self._rules, self._uncut.prompt.tokens
        if tokens > rules.budget or rules.config.summaries:
            return False
        if len(self._conversation.turns) <= self._exempt_turns:
            return True
        pools = self._uncut.pools().values()
        is_over = any(use.quota and use.tokens > use.quota for use in pools)
        return tokens <= rules.budget * rules.config.trigger and (
            rules.config.borrow or not is_over
        )

    def _suffix_tokens(self) -> int:
        tokens = self._ledger.counter.count(self._ledger.suffix)
        return ceil(tokens / _SUFFIX_BLOCK_TOKENS) * _SUFFIX_BLOCK_TOKENS

    def _limits(self, tokens: int, order: tuple[StepName, ...]) -> Limits:
        rules, config = self._rules, self._rules.config
        return Limits(
            tokens=tokens,
            order=order,
            trigger_share=config.trigger,
            quotas={pool: int(quota * _QUOTA_RUNG) for pool, quota in rules.quotas.items()},
            borrow=config.borrow,
            summary_tokens=rules.summary_tokens,
            summary_turns=config.summaries.every_turns if config.summaries else 0,
            exempt_turns=self._exempt_turns,
            expects_passages=rules.expects_passages,
        )

    def _render(self, plan: Plan) -> Fitted:
        ledger, uncut, conversation = self._ledger, self._uncut, self._conversation
        summary = self._summaries.recall(plan) if self._summaries else ""
        edits = write_edits(plan, summary, ledger.counter, ledger.memo)
        if not edits:
            return uncut
        request = ledger.forwarded(apply_edits(self._request, conversation, edits))
        try:
            prompt = ledger.counter.prompt(request)
        except TemplateError:
            # The client's own messages rendered, so this is no fault of theirs to report.
            return uncut
        totals = (uncut.original_tokens, prompt.tokens)
        estimates = +plan.saved or dict.fromkeys(plan.saved, 1)
        shares = apportion(uncut.original_tokens - prompt.tokens, estimates)
        return replace(
            uncut,
            request=request,
            prompt=prompt,
            pools=partial(ledger.pools, conversation, edits, totals),
            message_costs=partial(message_costs, conversation, edits, ledger.counter.count),
            cuts=tuple(Cut(step, tokens) for step, tokens in shares.items() if tokens),
            step_turns=tuple(plan.steps),
        )
