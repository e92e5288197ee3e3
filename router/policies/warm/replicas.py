"""Gateway replicas agree, without talking, on who migrates and who waits.

A replica sees only some turns, so it cannot know what a full cache has evicted. It does learn
which conversations each engine serves. Every replica orders those by conversation key, and the
last ones in that order migrate or wait. That needs even pauses: with uneven ones, replicas
differ on which conversations are live, and do better to leave each where its key hashes to.
"""

from router.conversations.tracker import Conversation
from router.engine import Engine
from router.policies.base import RoutingContext, rendezvous
from router.policies.warm.params import PARAMS
from router.policies.warm.waiting import waiting_pays


class EvictionPriority:
    """An eviction priority is where a conversation would lie in a cache filled in key order."""

    def __init__(self, context: RoutingContext, conversation: Conversation) -> None:
        self._context, self._engine = context, conversation.engine
        reservations, prefix = self._engine.reservations, context.prefix
        others = [o for o in reservations.owners - {conversation} if isinstance(o, Conversation)]
        # Shared blocks are reserved once, so each conversation takes less room than its length.
        scale = reservations.tokens_with(prefix) / (sum(o.tokens for o in others) + prefix.tokens)
        self._tokens_ahead = scale * sum(o.tokens for o in others if o.key < conversation.key)
        self._own_tokens = scale * prefix.tokens

    def migration_target(self) -> Engine | None:
        """Return an emptier engine, if the conversation's midpoint lies past a fair utilization."""
        source, engines, half_tokens = self._engine, self._context.engines, self._own_tokens / 2
        mean = sum(e.reservations.tokens for e in engines) / sum(e.cache_tokens for e in engines)
        fair = max(PARAMS.replica_min_utilization, mean * PARAMS.replica_imbalance)
        if self._tokens_ahead + half_tokens <= source.cache_tokens * fair:
            return None
        most_requests = (source.requests + 1) * PARAMS.target_load_factor
        emptier = [
            engine
            for engine in engines
            if engine.reservations.tokens + half_tokens < mean * engine.cache_tokens
            and engine.requests <= most_requests * engine.ramp
        ]
        return rendezvous(self._context.prefix.conversation_key, emptier) if emptier else None

    def should_wait(self) -> bool:
        context, engine = self._context, self._engine
        if self._tokens_ahead + self._own_tokens <= engine.cache_tokens:
            return False
        eviction = engine.cache.approximate.eviction(context.prefix, context.now)
        age_seconds = eviction.age_seconds if eviction else 0.0
        return waiting_pays(context, engine, self._own_tokens, age_seconds)


def home(context: RoutingContext) -> Engine:
    """Return the engine where every replica will look for the conversation.

    That is where it went last. The others may never have learned of that engine, so a conversation
    that has gone cold, and can move for free, goes back to where its key hashes to.
    """
    previous = context.previous
    if previous and context.has_other_replicas and not previous.cache.is_precise:
        is_cold = 2 * context.cached_tokens(previous) < context.prefix.tokens
        if is_cold and not context.return_model.has_even_pauses:
            previous = None
    return previous or rendezvous(context.home_key, context.placeable)


def eviction_priority(context: RoutingContext) -> EvictionPriority | None:
    """Return a priority if replicas share the conversation's nearly full cache, without events."""
    conversation, engine = context.conversation, context.previous
    if not (conversation and engine and context.has_other_replicas) or engine.cache.is_precise:
        return None
    if not context.return_model.has_even_pauses:
        return None
    needed_tokens = engine.reservations.tokens + context.prefix.tokens
    is_full = 0 < PARAMS.replica_min_utilization * engine.cache_tokens < needed_tokens
    return EvictionPriority(context, conversation) if is_full else None
