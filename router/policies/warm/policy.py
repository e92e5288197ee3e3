"""The warm policy sends a request where it costs the least prefill, now and later."""

from collections import Counter, deque

from router.engine import Engine
from router.hashing import BLOCK_TOKENS
from router.policies.base import Choice, RoutingContext
from router.policies.warm import replicas
from router.policies.warm.cost import Costs
from router.policies.warm.demand import Demand
from router.policies.warm.params import PARAMS
from router.policies.warm.waiting import should_wait


class WarmPolicy:
    def __init__(self) -> None:
        self._demand = Demand()
        self._recent_hits: deque[int] = deque()
        """A hit is the hash of the last cached block of a new conversation."""
        self._hit_counts: Counter[int] = Counter()

    def choose(self, context: RoutingContext) -> Choice | None:
        if priority := replicas.eviction_priority(context):
            if target := priority.migration_target():
                return Choice(target, "cache_pressure")
            if priority.should_wait():
                return None
        is_popular = not context.conversation and self._record_popularity(context)
        home = replicas.home(context)
        costs = Costs(context, home, self._demand, is_popular=is_popular)
        engine = costs.cheapest()
        if not priority and should_wait(context, engine):
            return None
        return Choice(engine, "popular_prefix" if is_popular else _reason(context, costs, engine))

    def _record_popularity(self, context: RoutingContext) -> bool:
        """Count a new conversation's hit. Tell whether more share it than one engine can take."""
        recent, counts, engines = self._recent_hits, self._hit_counts, len(context.engines)
        block = context.best_cached_tokens // BLOCK_TOKENS
        hit = context.prefix.block_hashes[block]
        recent.append(hit)
        counts[hit] += 1
        while len(recent) > PARAMS.popularity_window * engines:
            oldest = recent.popleft()
            if others := counts.pop(oldest) - 1:
                counts[oldest] = others
        return block > 0 and counts[hit] > 1 and counts[hit] * engines > len(recent)


def _reason(context: RoutingContext, costs: Costs, engine: Engine) -> str:
    previous, cached = context.previous, context.cached_tokens(engine)
    if engine is previous:
        return "same_conversation"
    if cached >= context.cached_tokens(previous) + BLOCK_TOKENS:
        return "cached_prefix"
    if previous is None and context.best_cached_tokens < BLOCK_TOKENS:
        return "no_cached_prefix"
    passed_over = previous or max(context.engines, key=context.cached_tokens)
    load, crowding, eviction = (
        term(passed_over) - term(engine) for term in (costs.load, costs.crowding, costs.eviction)
    )
    return "overload" if load > crowding + eviction else "cache_pressure"
