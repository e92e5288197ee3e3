"""The fitter is this package's entry point: it counts a request, rewrites it, then trims it."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from budget.ask_user import trim_or_ask
from budget.cached_conversation import CachedConversation
from budget.config import BudgetConfig, Mode
from budget.context import FitContext
from budget.errors import ContextOverflowError, QuestionForUser
from budget.fitted import Fitted
from budget.history import History
from budget.memo import Memo
from budget.messages import SYSTEM_ROLES, Message, text_of
from budget.prompt import ChatRequest, TokenCounter
from budget.rewrite import RewritePipeline
from budget.rules import Rules, output_limit
from budget.summaries.history import HistorySummaries
from budget.summaries.store import SummaryStore
from budget.trim import Trimmer

# After a refusal the turns get one of these shares of their room. They are few and fixed, so that
# the next turn picks the same one, and a request is sent only so many times.
_SHARES_AFTER_REFUSAL = (0.75, 0.5, 0.3, 0.15, 0.05)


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
        self._larger_reserves = rules.with_larger_reserves()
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
        refused_tokens: int = 0,
    ) -> Fitted:
        """Returns what to forward, or raises `ContextOverflowError` or `InvalidRequestError`.

        A `suffix`, such as a clock, ends the last message of this request alone. It is added after
        the cut, so that the cut sees each message as the next request will hold it.

        `pick_deep_turn` gets the checked messages, and may return a turn other than 0. There the
        conversation takes a step to a part of its size, even if it is within the budget.

        `refused_tokens` is the estimated count of a prompt that a worker found too long. The
        request is then cut to less, if it can be.
        """
        rules, mode = self._rules, Mode(mode or self.config.mode)
        context = FitContext(rules, counter, self.memo, suffix)
        original = context.measure(request)
        if pick_deep_turn:
            context.deep_turn = pick_deep_turn(request["messages"])
        larger = self._rules_for_reply(request) if mode in (Mode.TRIM, Mode.OBSERVE) else []
        tightest = larger[0] if larger else rules
        has_options = context.cuts_within_budget or rules.has_rewrites or refused_tokens
        if mode is Mode.OFF or (original.prompt.tokens <= tightest.budget and not has_options):
            return _with_reserve(original, tightest.reserve_tokens - rules.reserve_tokens)
        fitted = original
        if mode is not Mode.REJECT:
            pipeline = RewritePipeline(context, request, original)
            pipeline.run(tool_groups)
            trimmed = _trim(context, larger, refused_tokens, pipeline, mode, store)
            fitted = pipeline.add_savings(trimmed)
        if mode is Mode.OBSERVE:
            reported = replace(original, cuts=fitted.cuts, step_turns=fitted.step_turns)
            return _with_reserve(reported, fitted.extra_reserve_tokens)
        if not rules.admits(tokens := fitted.prompt.tokens, output_limit(request)):
            raise ContextOverflowError(original.prompt.tokens, tokens, self.budget, self.window)
        return fitted

    def _rules_for_reply(self, request: ChatRequest) -> list[Rules]:
        """Returns the rules of the larger reserves that a request may get, the largest first."""
        least_tokens = request.get("min_tokens")
        asked_tokens = output_limit(request) or (least_tokens if type(least_tokens) is int else 0)
        found, reserve_tokens = [], self.reserve_tokens
        for rules in self._larger_reserves:
            if asked_tokens > reserve_tokens:
                found.append(rules)
            reserve_tokens = rules.reserve_tokens
        return found[::-1]


def _trim(
    context: FitContext,
    larger: list[Rules],
    refused_tokens: int,
    pipeline: RewritePipeline,
    mode: Mode,
    store: SummaryStore | None,
) -> Fitted:
    """Cuts the rewritten request for the largest reserve that it can leave.

    Under the default reserve, which comes last, the result may still be over the budget. Rewrites
    and summaries always follow the default, so that what is stored serves every reserve.
    """
    default, summaries = context.rules, None
    if store and default.config.summaries and mode is Mode.TRIM:
        # Summary keys hash the conversation as it is before the constraint list enters.
        conversation = context.parse_as_stored(pipeline.request)
        prefix_is_new = pipeline.list_constraints(conversation, store)
        summaries = HistorySummaries(context, conversation, store, prefix_is_new)
    room = (
        default.budget - _schema_tokens(pipeline.measured, context)
        if larger or refused_tokens
        else 0
    )
    if refused_tokens:
        budgets = [default.budget - int(room * (1 - share)) for share in _SHARES_AFTER_REFUSAL]
        budget = next((tokens for tokens in budgets if tokens < refused_tokens), budgets[-1])
        rules = default.with_budget(min(budget, default.budget))
        fitted = _cut(replace(context, rules=rules), pipeline, mode, summaries)
        return _with_reserve(fitted, default.budget - rules.budget)
    for rules in larger:
        # Many clients always send a huge limit, so it may cost the turns only half of their room.
        if (extra_tokens := rules.reserve_tokens - default.reserve_tokens) <= room // 2:
            with suppress(QuestionForUser):
                fitted = _cut(replace(context, rules=rules), pipeline, mode, summaries)
                if fitted.prompt.tokens <= rules.budget:
                    return _with_reserve(fitted, extra_tokens)
    return _cut(context, pipeline, mode, summaries)


def _cut(
    context: FitContext, pipeline: RewritePipeline, mode: Mode, summaries: HistorySummaries | None
) -> Fitted:
    rules = context.rules
    if pipeline.measured.prompt.tokens <= rules.budget and not context.cuts_within_budget:
        return pipeline.measured
    request, uncut = pipeline.request, pipeline.measured
    history = (uncut.request is request and uncut.prompt.history) or History(request["messages"])
    with CachedConversation.taken(context, request, history) as cached:
        trimmer = Trimmer(context, request, uncut, cached, summaries)
        if mode is Mode.TRIM and "ask_user" in rules.order:
            return trim_or_ask(context, trimmer, pipeline.original.original_tokens)
        return trimmer.run(rules.order)


def _schema_tokens(measured: Fitted, context: FitContext) -> int:
    """Returns the rough size of the system prompt and the tools, which is the same at each turn."""
    system = takewhile(lambda message: message["role"] in SYSTEM_ROLES, measured.messages)
    texts = [*map(text_of, system), json.dumps(measured.tools or [], ensure_ascii=False)]
    return sum(map(context.counter.count, texts))


def _with_reserve(fitted: Fitted, extra_tokens: int) -> Fitted:
    return replace(fitted, extra_reserve_tokens=extra_tokens) if extra_tokens else fitted
