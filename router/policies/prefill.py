"""The prefill policy decides whether a prompt is split off its decoder, and to which prefiller."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from router.engine import Engine
from router.policies.base import Choice, RoutingContext, rendezvous

SplitMode = Literal["auto", "always", "never"]

MIN_SPLIT_TOKENS = 512
"""A shorter prefill takes less time than the second request and the transfer."""


def prefill_limit(mode: SplitMode, uncached_tokens: int, requests: int) -> float:
    """Return the most tokens that a prefiller may need to compute for a split to pay, or 0.

    A prefill on the decoder delays each of its `requests`, and the next to arrive, by its own
    length. On a prefiller, only this request waits: for the queue, and for its own prefill.
    """
    if mode != "auto":
        return inf if mode == "always" else 0
    return uncached_tokens * (requests + 1) if uncached_tokens >= MIN_SPLIT_TOKENS else 0


@dataclass(frozen=True, slots=True)
class SoonestPrefill:
    """The policy chooses the engine that would finish a prompt first, if within the limit."""

    limit_tokens: float

    def choose(self, context: RoutingContext) -> Choice | None:
        tokens = {engine: _tokens_until_done(engine, context) for engine in context.engines}
        least = min(tokens.values())
        if least > self.limit_tokens:
            return None
        # A tie goes by conversation, so that every replica uses every cache alike.
        soonest = [engine for engine in tokens if tokens[engine] == least]
        return Choice(rendezvous(context.prefix.conversation_key, soonest), "soonest_prefill")


def _tokens_until_done(engine: Engine, context: RoutingContext) -> int:
    """Other replicas' prompts are known only by number, and count as being like this one."""
    uncached = context.prefix.tokens - engine.cache.cached_tokens(context.prefix)
    others = max(0, engine.requests - engine.in_flight)
    return engine.prefill_tokens + uncached * (1 + others)
