"""The rules are a `BudgetConfig` with its defaults resolved for one model's window."""

from copy import copy
from typing import Self

from budget.chat.retrieved import RetrievalMarkers
from budget.config import BudgetConfig
from budget.pools import Pool
from budget.prompt import ChatRequest
from budget.rewrites.search import EXCERPTS_TAG
from budget.rewrites.tools import ToolGroups

_MAX_DEFAULT_RESERVE_TOKENS = 16_384
_LEAST_USEFUL_RESERVE_TOKENS = 2000


class Rules:
    def __init__(self, config: BudgetConfig, model_window: int, expects_passages: bool) -> None:
        self.config = config
        self.window = min(config.window or model_window, model_window)
        default = min(self.window // 8, _MAX_DEFAULT_RESERVE_TOKENS)
        self.reserve_tokens = default if config.reserve_output is None else config.reserve_output
        self.budget = self.window - self.reserve_tokens
        if self.budget <= 0:
            raise ValueError(
                f"context_budget.reserve_output ({self.reserve_tokens}) leaves no room for a "
                f"prompt in a window of {self.window} tokens"
            )
        self.order = config.order
        self.keep_tools = frozenset(tool.casefold() for tool in config.keep_tools)
        self.quotas = {Pool(pool): quota for pool, quota in config.pools if quota}
        self.tool_groups = ToolGroups(config.tool_groups)
        tags = (*config.retrieval_tags, *([EXCERPTS_TAG] if config.search_documents else []))
        self.markers = RetrievalMarkers(frozenset(config.retrieval_tools), tags)
        has_own_room = Pool.RETRIEVAL in self.quotas and not config.borrow
        self.expects_passages = expects_passages or bool(tags) or has_own_room
        summaries = config.summaries
        self.summary_tokens = min(summaries.max_tokens, self.budget // 8) if summaries else 0
        self.cuts_within_budget = bool(self.quotas or summaries or config.trigger < 1)
        self.has_rewrites = bool(
            config.ask_user
            or config.tool_groups
            or config.tool_descriptions
            or config.search_documents
        )

    def with_budget(self, budget: int) -> Self:
        """Returns these rules with another budget. `summary_tokens` stays, as keys hash it."""
        rules = copy(self)
        rules.budget, rules.reserve_tokens = budget, self.window - budget
        return rules

    def with_larger_reserves(self) -> list[Self]:
        """Returns the rules for longer replies, in the order of their reserves.

        The reserve doubles, up to a quarter of the window: with so few sizes, a limit that varies
        seldom moves a cut.
        """
        found, reserve_tokens, most_tokens = [], self.reserve_tokens, self.window // 4
        while self.config.reserve_output is None and 0 < reserve_tokens < most_tokens:
            reserve_tokens = most_tokens if 3 * reserve_tokens > most_tokens else 2 * reserve_tokens
            found.append(self.with_budget(self.window - reserve_tokens))
        return found

    def admits(self, prompt_tokens: int, output_tokens: int | None) -> bool:
        """Returns whether a prompt is within the budget, or leaves room for the asked reply."""
        has_room = 0 < (output_tokens or 0) <= self.window - prompt_tokens
        return has_room or prompt_tokens <= self.budget

    def warnings(self) -> list[str]:
        found = []
        is_set = self.config.reserve_output is not None
        if is_set and self.reserve_tokens < _LEAST_USEFUL_RESERVE_TOKENS:
            found.append(
                f"context_budget.reserve_output is {self.reserve_tokens}: under "
                f"{_LEAST_USEFUL_RESERVE_TOKENS} tokens, replies to long prompts may be cut short."
            )
        if (total := sum(self.quotas.values())) > self.budget:
            found.append(
                f"context_budget.pools add up to {total} tokens, more than the budget of "
                f"{self.budget}: a request within every quota may still be cut."
            )
        return found


def output_limit(request: ChatRequest) -> int | None:
    asked = request.get("max_completion_tokens") or request.get("max_tokens")
    return asked if type(asked) is int else None
