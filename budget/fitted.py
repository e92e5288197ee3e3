"""The result of fitting a request."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from budget.pools import MessageCost, Pool, PoolUse
from budget.prompt import ChatRequest, Prompt


@dataclass(frozen=True, slots=True)
class Cut:
    """What one kind of cut saves in this request, whichever turn it was first made at."""

    step: str
    saved_tokens: int


@dataclass(frozen=True, slots=True)
class Fitted:
    request: ChatRequest
    """What to forward: the very object that was given, if nothing changed."""
    prompt: Prompt
    original_tokens: int
    pools: Callable[[], dict[Pool, PoolUse]] = field(repr=False, compare=False)
    """Works out each pool's share of both totals. Lazy, so that it need not delay a request."""
    message_costs: Callable[[], list[MessageCost]] = field(repr=False, compare=False)
    """Estimates for each message that was given."""
    cuts: tuple[Cut, ...] = ()
    step_turns: tuple[int, ...] = ()
    """The turns at which the cut moved. Every other turn only extended the prompt."""

    @property
    def messages(self) -> list[dict[str, Any]]:
        return list(self.request["messages"])

    @property
    def tools(self) -> list[dict[str, Any]] | None:
        return self.request.get("tools")

    @property
    def prompt_tokens(self) -> int:
        return self.prompt.tokens
