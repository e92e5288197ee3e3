"""The rewrite pipeline applies the opt-in changes to a request, before any cut is made."""

from collections.abc import Collection
from dataclasses import replace

from budget.ask_user import apply_answers
from budget.context import FitContext
from budget.cutting.settings import exempt_turns
from budget.fitted import Cut, Fitted
from budget.pools import MessageCost, Pool, PoolUse
from budget.prompt import ChatRequest
from budget.rewrites.search import ALWAYS_SEARCHED_TOKENS, NEVER_SEARCHED_TOKENS, search_documents
from budget.rewrites.tools import shorten_tools
from budget.spans import Conversation
from budget.summaries.constraints import ConstraintList
from budget.summaries.store import SummaryStore


class RewritePipeline:
    """A pipeline holds one request as rewritten so far, and what each rewrite has saved."""

    def __init__(self, context: FitContext, request: ChatRequest, original: Fitted) -> None:
        self.original = original
        self.request, self.measured = request, original
        self._context, self._given = context, request["messages"]
        self._savings: dict[Cut, Pool] = {}

    def run(self, tool_groups: Collection[str]) -> None:
        """Applies each rewrite that the config turns on and that needs no store."""
        context, rules = self._context, self._context.rules
        config, tags = rules.config, rules.markers.tags
        if config.tool_groups:  # first, so that a withdrawn message takes no tool with it
            selected = rules.tool_groups.select(self.request, tool_groups, tags)
            self._accept("select_tools", Pool.SYSTEM_SCHEMA, selected)
        if config.ask_user:
            self._accept("ask_user", Pool.USER_CONSTRAINTS, apply_answers(self.request, tags))
        if config.tool_descriptions:
            shortened = shorten_tools(self.request, config.tool_descriptions)
            self._accept("shorten_tools", Pool.SYSTEM_SCHEMA, shortened)
        if config.search_documents and self.measured.prompt.tokens > NEVER_SEARCHED_TOKENS:
            room = rules.quotas.get(Pool.RETRIEVAL, rules.budget // 2)
            whole_tokens = min(max(room, NEVER_SEARCHED_TOKENS), ALWAYS_SEARCHED_TOKENS)
            conversation = context.parse(self.request)
            found = search_documents(
                self.request, conversation, whole_tokens, context.counter, context.memo
            )
            self._accept("search_documents", Pool.RETRIEVAL, found)

    def list_constraints(self, conversation: Conversation, store: SummaryStore) -> bool:
        """Replaces older user text with a stored list, and returns whether that list is new."""
        if not (quota := self._context.rules.quotas.get(Pool.USER_CONSTRAINTS)):
            return False
        exempt = exempt_turns(conversation, len(self.measured.tools or ()))
        constraints = ConstraintList(self._context, conversation, store, quota)
        listed = constraints.apply(self.request, exempt)
        self._accept("list_constraints", Pool.USER_CONSTRAINTS, listed)
        return constraints.entered_now

    def add_savings(self, trimmed: Fitted) -> Fitted:
        """Restates the result of trimming so that its figures refer to the client's request."""
        original, rewritten, savings = self.original, self.request["messages"], self._savings
        if not savings:
            return trimmed

        def pools() -> dict[Pool, PoolUse]:
            uses = trimmed.pools()
            for rewrite, pool in savings.items():
                original_tokens = uses[pool].original_tokens + rewrite.saved_tokens
                uses[pool] = replace(uses[pool], original_tokens=original_tokens)
            return uses

        def costs() -> list[MessageCost]:
            left = [cost.tokens for cost in trimmed.message_costs()]
            if len(left) < len(original.messages):  # a question and its answer are gone
                by_message = dict(zip(map(id, rewritten), left, strict=True))
                left = [by_message.get(id(message), 0) for message in self._given]
            pairs = zip(original.message_costs(), left, strict=True)
            return [replace(cost, tokens=tokens) for cost, tokens in pairs]

        return replace(
            trimmed,
            original_tokens=original.original_tokens,
            cuts=(*savings, *trimmed.cuts),
            pools=pools,
            message_costs=costs,
        )

    def _accept(self, name: str, pool: Pool, rewritten: ChatRequest) -> None:
        if rewritten is not self.request:
            before = self.measured.prompt.tokens
            self.request, self.measured = rewritten, self._context.measure(rewritten)
            self._savings[Cut(name, before - self.measured.prompt.tokens)] = pool
