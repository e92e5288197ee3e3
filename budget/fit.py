"""Fits a chat request to the budget."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from budget.chat.adapter import read_chat
from budget.chat.write import apply_edits
from budget.config import BudgetConfig, Mode
from budget.cutting.edits import write_edits
from budget.cutting.spans import Conversation, Edits
from budget.cutting.steps import ORDER
from budget.cutting.tally import apportion, pool_use
from budget.cutting.walk import walk
from budget.errors import ContextOverflowError, TemplateError
from budget.memo import Memo
from budget.pools import Pool, PoolUse
from budget.prompt import Counter, Prompt, Request

_MAX_DEFAULT_RESERVE_TOKENS = 16_384
# The walk's limit, as a share of the budget that the tool schemas leave. The first allows for
# small errors in the spans' costs. The others are for a render that is over all the same: they
# are few and fixed, so that the next turn lands on the same one and keeps its prefix.
_RUNGS = (0.99, 0.9, 0.8, 0.65, 0.5, 0.25, 0.0)
_MAX_RENDERS = 4


@dataclass(frozen=True, slots=True)
class Cut:
    """What one kind of cut saves in this request, whichever turn it was first made at."""

    step: str
    saved_tokens: int


@dataclass(frozen=True, slots=True)
class Fitted:
    request: Request
    """What to forward: the very object that was given, if nothing changed."""
    prompt: Prompt
    original_tokens: int
    cuts: tuple[Cut, ...]
    pools: Callable[[], dict[Pool, PoolUse]] = field(repr=False, compare=False)
    """Works out each pool's share of both totals. Lazy, so that it need not delay a request."""


class Fitter:
    """Safe to call from several threads. Its output depends only on the request and the config."""

    def __init__(self, config: BudgetConfig, model_window: int) -> None:
        self._config = config
        self._memo = Memo()
        self.window = min(config.window or model_window, model_window)
        default = min(self.window // 8, _MAX_DEFAULT_RESERVE_TOKENS)
        self.reserve = default if config.reserve_output is None else config.reserve_output
        self.budget = self.window - self.reserve
        if self.budget <= 0:
            raise ValueError(
                f"context_budget.reserve_output ({self.reserve}) leaves no room for a prompt "
                f"in a window of {self.window} tokens"
            )

    def fit(self, request: Request, counter: Counter, mode: Mode | None = None) -> Fitted:
        """Raises `ContextOverflowError` or `InvalidRequestError`."""
        mode = Mode(mode or self._config.mode)
        prompt = counter.prompt(request)
        pools = partial(self._uncut_pools, request, counter, prompt.tokens)
        uncut = Fitted(request, prompt, prompt.tokens, (), pools)
        if prompt.tokens <= self.budget or mode is Mode.OFF:
            return uncut
        fitted = uncut if mode is Mode.REJECT else self._trim(uncut, counter)
        if mode is Mode.OBSERVE:
            return replace(uncut, cuts=fitted.cuts)
        tokens = fitted.prompt.tokens
        if tokens > self.budget and not self._leaves_room_for_reply(request, tokens):
            raise ContextOverflowError(prompt.tokens, tokens, self.budget, self.window)
        return fitted

    def _trim(self, uncut: Fitted, counter: Counter) -> Fitted:
        """The mildest cut whose exact render fits, or else the smallest prompt that was reached."""
        conversation = read_chat(uncut.request, counter, self._memo, for_cut=True)
        head = conversation.head_tokens
        best, rung = uncut, _RUNGS[0]
        for renders_left in reversed(range(_MAX_RENDERS)):
            limit = head + int((self.budget - head) * rung)
            plan, saved = walk(conversation, limit, ORDER, counter.count)
            edits = write_edits(plan, counter, self._memo)
            fitted = _render(uncut, conversation, edits, saved, counter)
            best = min(best, fitted, key=lambda fitted: fitted.prompt.tokens)
            if best.prompt.tokens <= self.budget or rung == 0:
                break
            # The costs were too low by about this factor.
            needed = (plan.tokens - head) / max(1, fitted.prompt.tokens - head)
            lower = (r for r in _RUNGS if r < rung and r <= needed)
            rung = next(lower, 0) if renders_left > 1 else 0
        return best

    def _uncut_pools(self, request: Request, counter: Counter, tokens: int) -> dict[Pool, PoolUse]:
        conversation = read_chat(request, counter, self._memo, for_cut=False)
        return pool_use(conversation, None, (tokens, tokens), counter.count)

    def _leaves_room_for_reply(self, request: Request, prompt_tokens: int) -> bool:
        asked = request.get("max_completion_tokens") or request.get("max_tokens")
        return type(asked) is int and 0 < asked <= self.window - prompt_tokens


def _render(
    uncut: Fitted,
    conversation: Conversation,
    edits: Edits,
    saved: Mapping[str, int],
    counter: Counter,
) -> Fitted:
    if not edits or not saved:
        return uncut
    request = apply_edits(uncut.request, conversation, edits)
    try:
        prompt = counter.prompt(request)
    except TemplateError:
        # The client's own messages rendered, so this is no fault of theirs to report.
        return uncut
    totals = (uncut.original_tokens, prompt.tokens)
    shares = apportion(uncut.original_tokens - prompt.tokens, saved)
    cuts = tuple(Cut(step, tokens) for step, tokens in shares.items() if tokens)
    pools = partial(pool_use, conversation, edits, totals, counter.count)
    return Fitted(request, prompt, uncut.original_tokens, cuts, pools)
