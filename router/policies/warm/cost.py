"""Sending a request to an engine has one cost, in tokens of prefill. The cheapest engine wins."""

from collections.abc import Sequence
from heapq import nsmallest

from router.conversations.tracker import application_key
from router.engine import Engine
from router.hashing import BLOCK_TOKENS
from router.policies.base import RoutingContext
from router.policies.warm.demand import Demand
from router.policies.warm.params import PARAMS


class Costs:
    """The costs of one request. Its `home` is where it went last, or where its key hashes to."""

    def __init__(
        self, context: RoutingContext, home: Engine, demand: Demand, *, is_popular: bool
    ) -> None:
        self._context, self._home, self._demand = context, home, demand
        self._is_popular = is_popular
        prefix, conversation = context.prefix, context.conversation
        if conversation:
            shared_tokens = home.reservations.shared_tokens(conversation, prefix)
        else:
            shared_tokens = context.best_cached_tokens
        self._own_tokens = prefix.tokens - shared_tokens
        application = None if conversation else application_key(prefix)
        self._return_rate = context.return_model.return_rate(application)
        self._disagreement = 0.0
        if context.has_other_replicas and not home.cache.is_precise:
            repeated_tokens = PARAMS.disagreement_prompts * prefix.tokens
            self._disagreement = repeated_tokens + PARAMS.disagreement_tokens

    def cheapest(self) -> Engine:
        terms = (self.prefill, self.load, self.crowding, self.eviction)
        best, lowest = self._home, sum(term(self._home) for term in terms)
        for engine in self._rivals(lowest):
            cost = self._disagreement
            # The terms that are slow to work out come last, and most rivals never reach them.
            if all((cost := cost + term(engine)) < lowest for term in terms):
                best, lowest = engine, cost
        return best

    def prefill(self, engine: Engine) -> float:
        """Return the tokens that the engine is expected to compute for this request."""
        context, cache = self._context, engine.cache
        if self._is_popular:  # every engine should hold it, so computing it once more is no loss
            cached = saved = float(context.best_cached_tokens)
        else:
            # Less than a block, such as a template's first words, must not draw every prompt.
            cached = hit = context.cached_tokens(engine) // BLOCK_TOKENS * BLOCK_TOKENS
            saved = hit - PARAMS.offloaded_weight * cache.offloaded_tokens(context.prefix, hit)
        if engine is self._home:
            saved += PARAMS.home_hit_rate * (context.prefix.tokens - cached)
            saved += cache.survival_rate * max(0, context.repeated_tokens(engine) - cached)
        return context.prefix.tokens - saved * self._home.cache.prediction_accuracy

    def load(self, engine: Engine) -> float:
        """Return the cost of the prefill that is queued on the engine, and of its open requests."""
        context = self._context
        queued_tokens = engine.queue_seconds(context.now) * engine.prefill_tokens_per_second
        requests = engine.requests**2 / max(1, context.mean_requests)
        return PARAMS.queue_weight * queued_tokens + PARAMS.request_tokens * requests

    def crowding(self, engine: Engine) -> float:
        """Return the cost of the room that the conversation will keep, which rises with demand.

        It is slight in a cache with room to spare, where the home that replicas agree on then wins.
        """
        if not engine.cache_tokens:
            return 0.0
        tokens = self._own_tokens
        demand = self._demand.of_others(self._context, engine, tokens) + tokens
        return self._return_rate * tokens * (demand / engine.cache_tokens) ** 2

    def eviction(self, engine: Engine) -> float:
        """Return the prefill that the request's evictions will cause later.

        Older blocks cost less, so this keeps the engines' eviction ages equal.
        """
        context = self._context
        if not (eviction := context.eviction(engine)):
            return 0.0
        per_token = context.return_model.eviction_cost(eviction.age_seconds)
        return min(eviction.tokens, self._own_tokens) * per_token

    def _rivals(self, home_cost: float) -> Sequence[Engine]:
        """Return the engines that could beat the home, at most `max_rivals` of them."""
        context, prefix = self._context, self._context.prefix
        rivals = [e for e in context.placeable if e is not self._home]
        needed_block = int(prefix.tokens + self._disagreement - home_cost) // BLOCK_TOKENS
        if needed_block >= len(prefix.block_hashes):
            return ()
        if needed_block > 0 and not self._is_popular:
            rivals = [engine for engine in rivals if engine.cache.may_hold(prefix, needed_block)]
        if len(rivals) <= PARAMS.max_rivals:
            return rivals
        best_tokens = 0 if self._is_popular else context.best_cached_tokens

        def rough_cost(engine: Engine) -> float:
            holds = best_tokens and engine.cache.may_hold(prefix, best_tokens // BLOCK_TOKENS)
            return self.load(engine) + self._own_tokens * engine.utilization - best_tokens * holds

        return nsmallest(PARAMS.max_rivals, rivals, key=rough_cost)
