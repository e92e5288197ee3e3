"""The warm policy keeps a conversation where its prefix is cached, and spreads new ones."""

from collections import Counter, deque
from math import ceil

from router.conversations.tracker import Conversation
from router.engine import Engine
from router.hashing import BLOCK_TOKENS
from router.policies.base import Choice, RoutingContext, rendezvous
from router.policies.warm import migration, placement, replicas
from router.policies.warm.params import PARAMS


class WarmPolicy:
    def __init__(self) -> None:
        self._recent_hits: deque[int] = deque()
        """A hit is the hash of the last cached block of a new conversation."""
        self._hit_counts: Counter[int] = Counter()

    def choose(self, context: RoutingContext) -> Choice | None:
        conversation = context.conversation
        cached, best = context.previous_cached_tokens, context.best_cached_tokens
        enough = best - max(BLOCK_TOKENS, int(context.prefix.tokens * PARAMS.hit_tolerance))
        if conversation and best > max(cached, conversation.tokens):
            enough = best  # another replica sent a later turn elsewhere
        if conversation and context.previous and cached >= enough:
            return self._stay_migrate_or_wait(context, conversation)
        is_popular = not conversation and self._record_popularity(context)
        if enough > 0 and not is_popular and (choice := self._follow_prefix(context, enough)):
            return choice
        reason = "popular_prefix" if is_popular and enough > 0 else "no_cached_prefix"
        return Choice(placement.place(context), reason)

    def _record_popularity(self, context: RoutingContext) -> bool:
        """Count a new conversation's hit. Tell whether more share it than one engine can take."""
        recent, counts, engines = self._recent_hits, self._hit_counts, len(context.engines)
        hit = context.prefix.block_hashes[context.best_cached_tokens // BLOCK_TOKENS]
        recent.append(hit)
        counts[hit] += 1
        while len(recent) > PARAMS.popularity_window * engines:
            oldest = recent.popleft()
            if others := counts.pop(oldest) - 1:
                counts[oldest] = others
        return counts[hit] > 1 and counts[hit] * engines > len(recent)

    def _stay_migrate_or_wait(
        self, context: RoutingContext, conversation: Conversation
    ) -> Choice | None:
        engine = conversation.engine
        stay = Choice(engine, "same_conversation")
        if replicas.needs_priority(context, engine):
            priority = replicas.EvictionPriority(context, conversation)
            if target := priority.migration_target():
                return Choice(target, "cache_pressure")
            if engine.utilization >= 1:
                return None if priority.should_wait() else stay
        elif engine.cache_tokens and migration.excess_tokens(context, engine) > 0:
            age_seconds = engine.cache.approximate.eviction_age_seconds(context.prefix, context.now)
            if age_seconds is not None:
                if target := migration.migration_target(context, engine, age_seconds):
                    return Choice(target, "cache_pressure")
                evicted = migration.evicted_tokens(context, conversation)
                waits = migration.should_wait(context, engine, evicted, age_seconds)
                return None if waits else stay
        return self._shed_load(context, engine, context.previous_cached_tokens) or stay

    def _follow_prefix(self, context: RoutingContext, enough_tokens: int) -> Choice | None:
        """Choose an engine that has `enough_tokens` cached, trying placement's candidates first."""
        prefix, block = context.prefix, enough_tokens // BLOCK_TOKENS
        candidates = placement.candidates(context)
        likely = [engine for engine in candidates if engine.cache.may_hold(prefix, block)]
        while likely:
            engine = rendezvous(prefix.conversation_key, likely)
            if engine.cache.cached_tokens(prefix) >= enough_tokens:
                return Choice(engine, "cached_prefix")
            likely.remove(engine)
        likely = [engine for engine in context.engines if engine.cache.may_hold(prefix, block)]
        for engine in sorted(likely, key=lambda engine: engine.requests):
            if (cached := engine.cache.cached_tokens(prefix)) >= enough_tokens:
                return self._shed_load(context, engine, cached) or Choice(engine, "cached_prefix")
        return None

    def _shed_load(self, context: RoutingContext, engine: Engine, cached: int) -> Choice | None:
        """Choose another engine if this one's overload outweighs its `cached` tokens."""
        limit = ceil(PARAMS.overload_factor * context.mean_requests)
        excess = engine.requests + 1 - limit - PARAMS.overload_margin_requests
        if excess <= 0:
            return None
        other = placement.place(context)
        lost_tokens = cached - other.cache.cached_tokens(context.prefix)
        cost_tokens = lost_tokens * engine.cache.prediction_accuracy
        pays = other is not engine and cost_tokens < excess * PARAMS.tokens_per_excess_request
        return Choice(other, "overload") if pays else None
