"""Fits a chat request to the budget."""

from dataclasses import dataclass

from budget.config import BudgetConfig, Mode
from budget.errors import ContextOverflowError
from budget.pools import Pool, PoolUse
from budget.prompt import Counter, Prompt, Request

MAX_DEFAULT_RESERVE_TOKENS = 16_384


@dataclass(frozen=True, slots=True)
class Cut:
    step: str
    saved_tokens: int


@dataclass(frozen=True, slots=True)
class Fitted:
    request: Request
    prompt: Prompt
    original_tokens: int
    cuts: tuple[Cut, ...] = ()

    def pools(self) -> dict[Pool, PoolUse]:
        whole = PoolUse(self.original_tokens, self.prompt.tokens)
        return {pool: whole if pool is Pool.HISTORY else PoolUse(0, 0) for pool in Pool}


class Fitter:
    def __init__(self, config: BudgetConfig, model_window: int) -> None:
        self._config = config
        self.window = min(config.window or model_window, model_window)
        default = min(self.window // 8, MAX_DEFAULT_RESERVE_TOKENS)
        self.reserve = default if config.reserve_output is None else config.reserve_output
        self.budget = self.window - self.reserve
        if self.budget <= 0:
            raise ValueError(
                f"context_budget.reserve_output ({self.reserve}) leaves no room for a prompt "
                f"in a window of {self.window} tokens"
            )

    def fit(self, request: Request, counter: Counter, mode: Mode | None = None) -> Fitted:
        prompt = counter.prompt(request)
        refuses = (mode or self._config.mode) in (Mode.TRIM, Mode.REJECT)
        if refuses and prompt.tokens > self.budget:
            raise ContextOverflowError(prompt.tokens, prompt.tokens, self.budget, self.window)
        return Fitted(request, prompt, prompt.tokens)
