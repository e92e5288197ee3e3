"""Fitting returns the request to forward, with a report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from budget.pools import MessageCost, Pool, PoolUse
from budget.prompt import ChatRequest, Prompt


@dataclass(frozen=True, slots=True)
class Cut:
    """A cut reports what one way of cutting saves in this request. `step` is the cut's name."""

    step: str
    saved_tokens: int


@dataclass(frozen=True, slots=True)
class Fitted:
    """A fitted request is what to forward, with its count and a report of what was cut."""

    request: ChatRequest
    """If nothing changed, the request is the very object that was given."""
    prompt: Prompt
    original_tokens: int
    pools: Callable[[], dict[Pool, PoolUse]] = field(repr=False, compare=False)
    """Each pool's usage is computed only when asked for, so that it need not delay a request."""
    message_costs: Callable[[], list[MessageCost]] = field(repr=False, compare=False)
    """The costs are estimates, one for each message that was given."""
    cuts: tuple[Cut, ...] = ()
    step_turns: tuple[int, ...] = ()
    """The cut moved at these turns. Every other turn only extended the prompt."""
    recalled_passages: int = 0
    recalled_tokens: int = 0
    """Recall has added this many tokens, which count in the `retrieval` pool."""
    extra_reserve_tokens: int = 0
    """The request's output limit, or a worker's refusal, has lowered its budget by this much."""

    @property
    def messages(self) -> list[dict[str, Any]]:
        return list(self.request["messages"])

    @property
    def tools(self) -> list[dict[str, Any]] | None:
        return self.request.get("tools")

    @property
    def prompt_tokens(self) -> int:
        return self.prompt.tokens
