"""The baselines are the simple policies that the default is compared with."""

from itertools import count

from router.hashing import BLOCK_TOKENS
from router.policies.base import Choice, RoutingContext, rendezvous

_HASHED_BLOCKS = 1024 // BLOCK_TOKENS


class RoundRobin:
    def __init__(self) -> None:
        self._counter = count()

    def choose(self, context: RoutingContext) -> Choice:
        return Choice(context.engines[next(self._counter) % len(context.engines)], "round_robin")


class LeastLoaded:
    def __init__(self) -> None:
        self._counter = count()

    def choose(self, context: RoutingContext) -> Choice:
        loads = {engine: (engine.requests, engine.prefill_tokens) for engine in context.engines}
        least = min(loads.values())
        tied = [engine for engine, load in loads.items() if load == least]
        return Choice(tied[next(self._counter) % len(tied)], "least_loaded")


class PrefixHash:
    """The policy hashes the start of the prompt and ignores load."""

    def choose(self, context: RoutingContext) -> Choice:
        prefix = context.prefix
        blocks = min(_HASHED_BLOCKS, prefix.tokens // BLOCK_TOKENS)
        key = prefix.block_hashes[blocks] if blocks else prefix.conversation_key
        return Choice(rendezvous(key, context.engines), "prefix_hash")
