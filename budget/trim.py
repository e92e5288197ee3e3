"""The trimmer cuts one request: it works with estimated costs, then checks an exact render."""

from dataclasses import replace
from functools import partial
from math import ceil

from budget.chat.write import apply_edits
from budget.config import CutName
from budget.context import FitContext
from budget.cutting.cutter import Cutter
from budget.cutting.edits import write_edits
from budget.cutting.request import cut_request
from budget.cutting.settings import CutSettings, exempt_turns
from budget.errors import TemplateError
from budget.fitted import Cut, Fitted
from budget.prompt import ChatRequest
from budget.recall.search import recall
from budget.summaries.history import HistorySummaries
from budget.texts import Texts
from budget.usage import apportion, message_costs, pool_use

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
        summaries: HistorySummaries | None,
    ) -> None:
        self._context, self._rules = context, context.rules
        self.request, self._uncut, self._summaries = request, uncut, summaries
        self._conversation = context.parse(request, for_cut=True)
        self._texts = Texts(context.counter, context.memo)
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
            cutter = cut_request(self._conversation, settings, self._texts)
            fitted = self._render(cutter)
            best = min(best, fitted, key=lambda fitted: fitted.prompt.tokens)
            if best.prompt.tokens <= budget or ratio == 0:
                break
            # The costs were too low by about this factor.
            needed = (cutter.tokens - fixed) / max(1, fitted.prompt.tokens - fixed)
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

    def _render(self, cutter: Cutter) -> Fitted:
        context, uncut, conversation = self._context, self._uncut, self._conversation
        summary = self._summaries.text_for(cutter) if self._summaries else ""
        edits = write_edits(cutter.state, summary)
        if not (edits.texts or edits.folds):
            return uncut
        recalled = {
            found.question: found
            for room in cutter.recall.rooms
            if (found := recall(cutter.state, room))
        }
        blocks = {span: found.block for span, found in recalled.items()}
        edits = replace(edits, prefixes={**edits.prefixes, **blocks})
        request = context.outgoing(apply_edits(self.request, conversation, edits))
        try:
            prompt = context.counter.prompt(request)
        except TemplateError:
            # The client's own messages rendered, so this is no fault of theirs to report.
            return uncut
        count = context.counter.count
        totals = (uncut.original_tokens, prompt.tokens)
        estimates = +cutter.saved or dict.fromkeys(cutter.saved, 1)
        shares = apportion(uncut.original_tokens - prompt.tokens, estimates)
        return replace(
            uncut,
            request=request,
            prompt=prompt,
            pools=partial(pool_use, conversation, edits, totals, count, self._rules.quotas),
            message_costs=partial(message_costs, conversation, edits, count),
            cuts=tuple(Cut(name, tokens) for name, tokens in shares.items() if tokens),
            step_turns=tuple(cutter.state.step_turns),
            recalled_passages=sum(found.passages for found in recalled.values()),
            recalled_tokens=sum(found.tokens for found in recalled.values()),
        )
