"""When its engine's cache is full, a conversation may migrate or wait."""

from math import inf

from router.conversations.tracker import Conversation
from router.engine import Engine
from router.policies.base import RoutingContext, rendezvous
from router.policies.warm.params import PARAMS


def excess_tokens(context: RoutingContext, engine: Engine) -> int:
    """Return how far the engine's reservations would exceed its cache, with this prompt."""
    return engine.reservations.tokens_with(context.prefix) - engine.cache_tokens


def migration_target(
    context: RoutingContext, source: Engine, eviction_age_seconds: float
) -> Engine | None:
    """Return an engine with room, if migrating there saves more prefill than it costs."""
    model, prefix = context.return_model, context.prefix
    usable_share = 1 - PARAMS.replica_headroom * context.has_other_replicas
    with_room = [
        engine
        for engine in context.engines
        if engine.reservations.tokens + prefix.tokens <= usable_share * engine.cache_tokens
        and accepts_migration(engine, source)
    ]
    if not with_room:
        return None
    target = rendezvous(prefix.conversation_key, with_room)
    freed_tokens = min(excess_tokens(context, source), prefix.tokens)
    # Another replica may go on sending the conversation to its old engine.
    turns = min(PARAMS.payback_turns, model.expected_turns) * context.traffic_share**2
    saved_tokens = turns * freed_tokens * model.return_probability(eviction_age_seconds, inf)
    lost_tokens = context.previous_cached_tokens - target.cache.cached_tokens(prefix)
    return target if lost_tokens < saved_tokens else None


def accepts_migration(target: Engine, source: Engine) -> bool:
    return target.requests <= (source.requests + 1) * PARAMS.target_load_factor * target.ramp


def evicted_tokens(context: RoutingContext, conversation: Conversation) -> float:
    """Estimate how much of this prompt the conversation's engine once held and has evicted."""
    engine, repeated = conversation.engine, conversation.tokens
    if not conversation.is_extended_by(context.prefix):
        repeated = engine.reservations.common_tokens(conversation, context.prefix)
    return (repeated - context.previous_cached_tokens) * engine.cache.prediction_accuracy


def should_wait(
    context: RoutingContext, engine: Engine, prefill_tokens: float, eviction_age_seconds: float
) -> bool:
    """Decide whether an evicted conversation should wait, for at most one turn of the others.

    Its prefill would evict the conversation that is due back next, which would then evict a third.
    While it waits, that cascade stops and all the others hit.
    """
    model = context.return_model
    longest = min(context.max_wait_seconds, model.turn_seconds)
    if context.waited_seconds >= longest:  # also when waiting is off
        return False
    prefill_seconds = prefill_tokens / engine.prefill_tokens_per_second
    returns_per_second = model.returns_per_second(eviction_age_seconds, longest)
    misses_per_second = returns_per_second / context.traffic_share
    # A second of waiting delays one request. A miss delays every request on the engine.
    return misses_per_second * prefill_seconds * (engine.requests + 1) > 1
