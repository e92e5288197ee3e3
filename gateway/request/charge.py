"""The one account of a request, which feeds limits, metrics, the log and the stored usage."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gateway.config import Prices
from gateway.request.outcome import CLIENT_LEFT, RequestOutcome
from router import Usage

PRICED_TOKENS = 1e6
_MAX_TOKENS = 2**31
_NO_PRICES = Prices()


class Charge(NamedTuple):
    """A charge is what one request used and cost, or the sum of several such charges.

    Stored usage holds these fields in this order.
    """

    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    saved_tokens: int = 0
    """The cuts removed this many tokens from the prompt."""
    cost: float = 0
    cache_savings: float = 0
    cut_savings: float = 0

    @property
    def tokens(self) -> int:
        """Return the tokens that a rate limit and a quota count."""
        return self.prompt_tokens + self.output_tokens

    def figures(self) -> dict[str, float]:
        """Return the fields by name, without the noise that sums of floats gather."""
        return {name: round(value, 9) for name, value in self._asdict().items()}


def total(charges: Iterable[tuple[Any, ...]]) -> Charge:
    return Charge(*map(sum, zip(*charges, strict=True)))


def charge_of(outcome: RequestOutcome) -> Charge | None:
    """Return a request's charge, if its reply began or its client left after it was prepared.

    The worker's usage counts, and without it the gateway's own count and estimate.
    """
    prepared, result, count = outcome.prepared, outcome.result, outcome.count
    if not prepared or (result.first_token_at is None and outcome.status != CLIENT_LEFT):
        return None
    told = result.usage or Usage(prepared.charged_tokens, None, 0)
    usage = Usage(told.prompt_tokens, told.cached_tokens, result.output_tokens)
    saved_tokens = max(0, count.original_tokens - count.prompt_tokens) if count else 0
    charge = charge_for(usage, outcome.prices or _NO_PRICES, saved_tokens)
    return charge if charge.tokens else None


def charge_for(usage: Usage, prices: Prices, saved_tokens: int = 0, requests: int = 1) -> Charge:
    # The figures are a worker's, and an absurd one must not corrupt the totals.
    prompt = max(0, min(usage.prompt_tokens, _MAX_TOKENS))
    cached = max(0, min(usage.cached_tokens or 0, prompt))
    output = max(0, min(usage.output_tokens, _MAX_TOKENS))
    prompt_cost = ((prompt - cached) * prices.input + cached * prices.cached_input) / PRICED_TOKENS
    cost = prompt_cost + output * prices.output / PRICED_TOKENS
    cache_savings = cached * max(0, prices.input - prices.cached_input) / PRICED_TOKENS
    # Cut tokens get this prompt's mean price, since many would have been cached.
    cut_savings = saved_tokens * prompt_cost / max(1, prompt)
    return Charge(requests, prompt, cached, output, saved_tokens, cost, cache_savings, cut_savings)
