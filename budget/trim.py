"""The trimmer cuts one request: it works with estimated costs, then checks an exact render."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import ceil

from budget.cached_conversation import CachedConversation
from budget.config import CutName
from budget.context import FitContext
from budget.cutting.settings import CutSettings, exempt_turns
from budget.errors import TemplateError
from budget.fitted import Cut, Fitted
from budget.pools import Pool, PoolUse
from budget.prompt import ChatRequest
from budget.spans import Conversation
from budget.summaries.history import HistorySummaries
from budget.usage import PoolWeights, apportion, message_costs, pool_tokens, pool_use
from budget.written import Written, WrittenCut

# A cut may use this ratio of the budget that the tool schemas leave. The first allows for small
# errors in the spans' costs. The others are tried if the render is over all the same: they are few
# and fixed, so that the next turn picks the same one and keeps its prefix.
_FALLBACK_RATIOS = (0.99, 0.9, 0.8, 0.65, 0.5, 0.25, 0.0)
_MAX_RENDERS = 4
_QUOTA_RATIO = 0.98
# A suffix is charged in whole blocks, so that a token more or less does not move the steps.
_SUFFIX_BLOCK_TOKENS = 64


class Trimmer:
    def __init__(
        self,
        context: FitContext,
        request: ChatRequest,
        uncut: Fitted,
        cached: CachedConversation,
        summaries: HistorySummaries | None,
    ) -> None:
        self._context, self._rules = context, context.rules
        self.request, self._uncut, self._summaries = request, uncut, summaries
        self._cached, self._conversation = cached, cached.conversation
        self._exempt_turns = 0
        if self._rules.cuts_within_budget:
            self._exempt_turns = exempt_turns(self._conversation, len(uncut.tools or ()))

    def run(self, order: tuple[CutName, ...]) -> Fitted:
        """Returns the mildest cut whose exact render fits, or else the smallest prompt reached."""
        if self._is_within_limits():
            return self._uncut
        fixed, budget = self._conversation.fixed_tokens, self._rules.budget
        if self._uncut.prompt.tokens <= budget:
            order = tuple(cut for cut in order if cut != "archive_user_text")
        room = budget - fixed - self._suffix_tokens()
        best, ratio = self._uncut, _FALLBACK_RATIOS[0]
        for renders_left in reversed(range(_MAX_RENDERS)):
            settings = self._settings(fixed + int(room * ratio), order)
            cut = self._cached.cut(settings)
            fitted = self._render(cut)
            best = min(best, fitted, key=lambda fitted: fitted.prompt.tokens)
            if best.prompt.tokens <= budget or ratio == 0:
                break
            # The costs were too low by about this factor.
            needed = (cut.cutter.tokens - fixed) / max(1, fitted.prompt.tokens - fixed)
            lower = (r for r in _FALLBACK_RATIOS if r < ratio and r <= needed)
            ratio = next(lower, 0) if renders_left > 1 else 0
        return best

    def _is_within_limits(self) -> bool:
        rules, tokens = self._rules, self._uncut.prompt.tokens
        if tokens > rules.budget or rules.config.summaries or self._context.deep_turn:
            return False
        if len(self._conversation.turns) <= self._exempt_turns:
            return True
        pools = self._uncut.pools().values()
        is_over = any(use.quota and use.tokens > use.quota for use in pools)
        keeps_quotas = rules.config.borrow or not is_over
        return keeps_quotas and tokens <= rules.budget * rules.config.trigger

    def _suffix_tokens(self) -> int:
        tokens = self._context.counter.count(self._context.suffix)
        return ceil(tokens / _SUFFIX_BLOCK_TOKENS) * _SUFFIX_BLOCK_TOKENS

    def _settings(self, tokens: int, order: tuple[CutName, ...]) -> CutSettings:
        rules, config = self._rules, self._rules.config
        return CutSettings(
            tokens=tokens,
            order=order,
            trigger_share=config.trigger,
            quotas={pool: int(quota * _QUOTA_RATIO) for pool, quota in rules.quotas.items()},
            borrow=config.borrow,
            summary_tokens=rules.summary_tokens,
            summary_turns=config.summaries.every_turns if config.summaries else 0,
            exempt_turns=self._exempt_turns,
            expects_passages=rules.expects_passages,
            recall=config.recall,
            deep_turn=self._context.deep_turn,
            clears_first="clear_tool_results" in config.on_overflow,
        )

    def _render(self, cut: WrittenCut) -> Fitted:
        context, uncut, cutter = self._context, self._uncut, cut.cutter
        summary = self._summaries.text_for(cutter) if self._summaries else ""
        if not (written := cut.write(self.request, summary)):
            return uncut
        request = context.outgoing(written.request)
        try:
            prompt = context.counter.prompt(request)
        except TemplateError:
            # The client's own messages rendered, so this is no fault of theirs to report.
            return uncut
        conversation, count = self._conversation, context.counter.count
        weights, quotas = self._cached.reading.weights, self._rules.quotas
        totals = (uncut.original_tokens, prompt.tokens)
        estimates = +cutter.saved or dict.fromkeys(cutter.saved, 1)
        shares = apportion(uncut.original_tokens - prompt.tokens, estimates)
        return replace(
            uncut,
            request=request,
            prompt=prompt,
            pools=partial(_pools, conversation, weights, written, count, totals, quotas),
            message_costs=partial(message_costs, conversation, written.edits, count),
            cuts=tuple(Cut(name, tokens) for name, tokens in shares.items() if tokens),
            step_turns=tuple(cutter.state.step_turns),
            recalled_passages=sum(found.passages for found in written.recalled),
            recalled_tokens=sum(found.tokens for found in written.recalled),
        )


def _pools(
    conversation: Conversation,
    weights: PoolWeights,
    written: Written,
    count: Callable[[str], int],
    totals: tuple[int, int],
    quotas: Mapping[Pool, int],
) -> dict[Pool, PoolUse]:
    saved = dict(written.step.saved_tokens(conversation, weights.last_user_turn, count))
    for span, prefix in written.edits.prefixes.items():
        saved[Pool.TOOL_RESULTS if span.tool else Pool.RETRIEVAL] -= count(prefix)
    return pool_use(pool_tokens(weights, conversation), saved, totals, quotas)
