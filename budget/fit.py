"""Fits a chat request to the budget."""

from collections.abc import Collection
from dataclasses import replace

from budget.config import BudgetConfig, Mode
from budget.draft import Draft
from budget.errors import ContextOverflowError
from budget.fitted import Fitted
from budget.ledger import Ledger
from budget.memo import Memo
from budget.prompt import ChatRequest, TokenCounter
from budget.rules import Rules, output_limit
from budget.summaries.store import SummaryStore


class Fitter:
    """Safe to call from several threads. Its output depends only on its arguments and config."""

    def __init__(
        self, config: BudgetConfig, model_window: int, *, expects_passages: bool = False
    ) -> None:
        """`expects_passages` where any request may bring some, though the config does not tell."""
        self._rules = rules = Rules(config, model_window, expects_passages)
        self._memo = Memo()
        self.config = config
        self.window, self.reserve_tokens, self.budget = rules.window, rules.reserve, rules.budget
        self.warnings = rules.warnings()
        """What is doubtful about the config in this window."""
        self.may_block = bool(config.summaries or config.search_documents)
        """Whether even a small request may wait for a store, or take long."""

    def admits(self, prompt_tokens: int, output_tokens: int | None) -> bool:
        """A prompt over the budget passes if the window has room for the reply that it asks for."""
        return self._rules.admits(prompt_tokens, output_tokens)

    def fit(
        self,
        request: ChatRequest,
        counter: TokenCounter,
        mode: Mode | None = None,
        *,
        tool_groups: Collection[str] = (),
        store: SummaryStore | None = None,
        suffix: str = "",
    ) -> Fitted:
        """Raises `ContextOverflowError` or `InvalidRequestError`.

        A `suffix`, such as a clock, ends the last message of this request alone. It is added
        after the cut, which so reads each message as the next request will hold it.
        """
        rules, mode = self._rules, Mode(mode or self.config.mode)
        ledger = Ledger(rules, counter, self._memo, suffix)
        fitted = sent = ledger.uncut(request)
        has_options = rules.cuts_within_budget or rules.rewrites
        if mode is Mode.OFF or (sent.prompt.tokens <= self.budget and not has_options):
            return sent
        if mode is not Mode.REJECT:
            draft = Draft(ledger, request, sent)
            draft.rewrite(tool_groups)
            if store and self.config.summaries and mode is Mode.TRIM:
                draft.use_summaries(store)
            fitted = draft.cut(may_ask=mode is Mode.TRIM)
        if mode is Mode.OBSERVE:
            return replace(sent, cuts=fitted.cuts, step_turns=fitted.step_turns)
        if not rules.admits(tokens := fitted.prompt.tokens, output_limit(request)):
            raise ContextOverflowError(sent.prompt.tokens, tokens, self.budget, self.window)
        return fitted
