"""This module defines the `prices` section of the config file, and prices a request."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from gateway.config.section import Section

Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_MILLION = 1e6


@dataclass(frozen=True, slots=True)
class Bill:
    """A bill is one request's cost by kind of token, and its savings by cause."""

    cost: dict[str, float]
    savings: dict[str, float]


class Prices(Section):
    """These are the prices of a million tokens, in any one currency."""

    input: Price = 0
    """Prompt tokens that a worker computes."""
    cached_input: Price = 0
    """Prompt tokens that a worker finds in its cache."""
    output: Price = 0
    """Generated tokens."""

    def bill(self, *, prompt: int, cached: int, output: int, cut: int) -> Bill:
        """Prices one request's tokens. `prompt` includes `cached`, but not `cut`."""
        computed_cost = max(0, prompt - cached) * self.input / _MILLION
        cached_cost = cached * self.cached_input / _MILLION
        return Bill(
            cost={
                "input": computed_cost,
                "cached_input": cached_cost,
                "output": output * self.output / _MILLION,
            },
            savings={
                "cache": cached * max(0, self.input - self.cached_input) / _MILLION,
                # Cut tokens get this prompt's mean price, since many would have been cached.
                "cuts": max(0, cut) * (computed_cost + cached_cost) / max(1, prompt),
            },
        )
