"""A request on its way through the opt-in rewrites and the cut."""

from collections.abc import Collection
from dataclasses import replace

from budget.cutting.limits import exempt_turns
from budget.errors import ContextOverflowError, QuestionForUser
from budget.fitted import Cut, Fitted
from budget.ledger import Ledger
from budget.pools import MessageCost, Pool, PoolUse
from budget.prompt import ChatRequest
from budget.rewrites.asking import apply_answers, question
from budget.rewrites.search import ALWAYS_SEARCHED_TOKENS, NEVER_SEARCHED_TOKENS, search_documents
from budget.rewrites.tools import shorten_tools
from budget.rules import output_limit
from budget.summaries.constraints import ConstraintList
from budget.summaries.history import HistorySummaries
from budget.summaries.store import SummaryStore
from budget.trim import Trim


class Draft:
    def __init__(self, ledger: Ledger, request: ChatRequest, sent: Fitted) -> None:
        self._ledger, self._rules = ledger, ledger.rules
        self._request, self._sent = request, sent
        self._given = request["messages"]
        self._uncut = sent
        self._rewrites: dict[Cut, Pool] = {}
        self._summaries: HistorySummaries | None = None

    def rewrite(self, tool_groups: Collection[str]) -> None:
        rules, config, ledger = self._rules, self._rules.config, self._ledger
        tags = rules.signs.tags
        if config.tool_groups:  # first, so that a withdrawn message takes no tool with it
            selected = rules.tool_groups.select(self._request, tool_groups, tags)
            self._take("select_tools", Pool.SYSTEM_SCHEMA, selected)
        if config.ask_user:
            self._take("ask_user", Pool.USER_CONSTRAINTS, apply_answers(self._request, tags))
        if config.tool_descriptions:
            shortened = shorten_tools(self._request, config.tool_descriptions)
            self._take("shorten_tools", Pool.SYSTEM_SCHEMA, shortened)
        if config.search_documents and self._uncut.prompt.tokens > NEVER_SEARCHED_TOKENS:
            room = rules.quotas.get(Pool.RETRIEVAL, rules.budget // 2)
            whole_tokens = min(max(room, NEVER_SEARCHED_TOKENS), ALWAYS_SEARCHED_TOKENS)
            request, conversation = self._request, ledger.read(self._request)
            found = search_documents(
                request, conversation, whole_tokens, ledger.counter, ledger.memo
            )
            self._take("search_documents", Pool.RETRIEVAL, found)

    def use_summaries(self, store: SummaryStore) -> None:
        rules, count = self._rules, self._ledger.counter.count
        conversation = self._ledger.read(self._request)
        prefix_is_new = False
        if quota := rules.quotas.get(Pool.USER_CONSTRAINTS):
            exempt = exempt_turns(conversation, len(self._uncut.tools or ()))
            constraints = ConstraintList(
                conversation, quota, rules.budget, store, count, borrow=rules.config.borrow
            )
            listed = constraints.apply(self._request, exempt)
            self._take("list_constraints", Pool.USER_CONSTRAINTS, listed)
            prefix_is_new = constraints.entered_now
        self._summaries = HistorySummaries(
            conversation, rules.summary_tokens, rules.budget, store, count, prefix_is_new
        )

    def cut(self, may_ask: bool) -> Fitted:
        """Raises `QuestionForUser`. Any other result may still be over the budget."""
        rules, order = self._rules, self._rules.order
        if self._uncut.prompt.tokens <= rules.budget and not rules.cuts_within_budget:
            return self._as_sent(self._uncut)
        trim = Trim(self._ledger, self._request, self._uncut, self._summaries)
        if not (may_ask and "ask_user" in order):
            return self._as_sent(trim.run(order))
        fitted = trim.run(order[: order.index("ask_user")])
        if not rules.admits(fitted.prompt.tokens, output_limit(self._request)):
            self._ask(fitted.prompt.tokens)
            if order[-1] != "ask_user":
                fitted = trim.run(order)
        return self._as_sent(fitted)

    def _ask(self, tokens: int) -> None:
        rules, request = self._rules, self._request
        if text := question(request, self._ledger.read(request), tokens - rules.budget):
            sent_tokens = self._sent.original_tokens
            overflow = ContextOverflowError(sent_tokens, tokens, rules.budget, rules.window)
            raise QuestionForUser(text, overflow)

    def _take(self, step: str, pool: Pool, request: ChatRequest) -> None:
        if request is not self._request:
            before = self._uncut.prompt.tokens
            self._request, self._uncut = request, self._ledger.uncut(request)
            self._rewrites[Cut(step, before - self._uncut.prompt.tokens)] = pool

    def _as_sent(self, cut: Fitted) -> Fitted:
        """The cut of the rewritten request, told against the request that was sent."""
        sent, rewritten, rewrites = self._sent, self._request["messages"], self._rewrites
        if not rewrites:
            return cut

        def pools() -> dict[Pool, PoolUse]:
            uses = cut.pools()
            for rewrite, pool in rewrites.items():
                original_tokens = uses[pool].original_tokens + rewrite.saved_tokens
                uses[pool] = replace(uses[pool], original_tokens=original_tokens)
            return uses

        def costs() -> list[MessageCost]:
            left = [cost.tokens for cost in cut.message_costs()]
            if len(left) < len(sent.messages):  # a question and its answer are gone
                by_message = dict(zip(map(id, rewritten), left, strict=True))
                left = [by_message.get(id(message), 0) for message in self._given]
            return [replace(c, tokens=n) for c, n in zip(sent.message_costs(), left, strict=True)]

        return replace(
            cut,
            original_tokens=sent.original_tokens,
            cuts=(*rewrites, *cut.cuts),
            pools=pools,
            message_costs=costs,
        )
