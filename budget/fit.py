"""The fitter is this package's entry point: it counts a request, rewrites it, then trims it."""

from collections.abc import Callable, Collection
from dataclasses import replace

from budget.ask_user import trim_or_ask
from budget.config import BudgetConfig, Mode
from budget.context import FitContext
from budget.errors import ContextOverflowError
from budget.fitted import Fitted
from budget.memo import Memo
from budget.messages import Message
from budget.prompt import ChatRequest, TokenCounter
from budget.rewrite import RewritePipeline
from budget.rules import Rules, output_limit
from budget.summaries.history import HistorySummaries
from budget.summaries.store import SummaryStore
from budget.trim import Trimmer


class Fitter:
    """A fitter fits chat requests to one budget, and is safe to call from several threads.

    Its output depends only on its arguments and its config.
    """

    def __init__(
        self,
        config: BudgetConfig,
        model_window: int,
        memo: Memo | None = None,
        *,
        expects_passages: bool = False,
    ) -> None:
        """`expects_passages` says that any request may bring retrieved text."""
        self._rules = rules = Rules(config, model_window, expects_passages)
        self.memo = (memo or Memo()).view()  # results depend on the rules
        self.config, self.window = config, rules.window
        self.budget, self.reserve_tokens = rules.budget, rules.reserve_tokens
        self.warnings = rules.warnings()
        self.may_block = bool(config.summaries or config.search_documents)
        """With these options even a small request may wait for a store, or take long."""
        self.admits = rules.admits

    def fit(
        self,
        request: ChatRequest,
        counter: TokenCounter,
        mode: Mode | None = None,
        *,
        tool_groups: Collection[str] = (),
        store: SummaryStore | None = None,
        suffix: str = "",
        pick_deep_turn: Callable[[list[Message]], int] | None = None,
    ) -> Fitted:
        """Returns what to forward, or raises `ContextOverflowError` or `InvalidRequestError`.

        A `suffix`, such as a clock, ends the last message of this request alone. It is added after
        the cut, so that the cut sees each message as the next request will hold it.

        `pick_deep_turn` gets the checked messages, and may return a turn other than 0. There the
        conversation takes a step to a part of its size, even if it is within the budget.
        """
        rules, mode = self._rules, Mode(mode or self.config.mode)
        context = FitContext(rules, counter, self.memo, suffix)
        original = context.measure(request)
        if pick_deep_turn:
            context.deep_turn = pick_deep_turn(request["messages"])
        has_options = context.cuts_within_budget or rules.has_rewrites
        if mode is Mode.OFF or (original.prompt.tokens <= self.budget and not has_options):
            return original
        fitted = original
        if mode is not Mode.REJECT:
            pipeline = RewritePipeline(context, request, original)
            pipeline.run(tool_groups)
            fitted = pipeline.add_savings(_trim(context, pipeline, mode, store))
        if mode is Mode.OBSERVE:
            return replace(original, cuts=fitted.cuts, step_turns=fitted.step_turns)
        if not rules.admits(tokens := fitted.prompt.tokens, output_limit(request)):
            raise ContextOverflowError(original.prompt.tokens, tokens, self.budget, self.window)
        return fitted


def _trim(
    context: FitContext, pipeline: RewritePipeline, mode: Mode, store: SummaryStore | None
) -> Fitted:
    """Cuts the rewritten request. The result may still be over the budget."""
    rules, summaries = context.rules, None
    if store and rules.config.summaries and mode is Mode.TRIM:
        # Summary keys hash the conversation as it is before the constraint list enters.
        conversation = context.parse_as_stored(pipeline.request)
        prefix_is_new = pipeline.list_constraints(conversation, store)
        summaries = HistorySummaries(context, conversation, store, prefix_is_new)
    if pipeline.measured.prompt.tokens <= rules.budget and not context.cuts_within_budget:
        return pipeline.measured
    trimmer = Trimmer(context, pipeline.request, pipeline.measured, summaries)
    if mode is Mode.TRIM and "ask_user" in rules.order:
        return trim_or_ask(context, trimmer, pipeline.original.original_tokens)
    return trimmer.run(rules.order)
