"""A conversation that an overfull cache has evicted may wait, so that the others hit."""

from router.engine import Engine
from router.policies.base import RoutingContext


def should_wait(context: RoutingContext, engine: Engine) -> bool:
    """Decide for a gateway that knows what the engine has evicted."""
    cache, repeated = engine.cache, context.repeated_tokens(context.previous)
    evicted = (repeated - context.cached_tokens(engine)) * (1 - cache.survival_rate)
    if evicted <= 0 or not 0 < engine.cache_tokens < engine.reservations.tokens_with(
        context.prefix
    ):
        return False
    eviction = cache.approximate.eviction(context.prefix, context.now)
    tokens = evicted * cache.prediction_accuracy
    return eviction is not None and waiting_pays(context, engine, tokens, eviction.age_seconds)


def waiting_pays(
    context: RoutingContext, engine: Engine, evicted_tokens: float, eviction_age_seconds: float
) -> bool:
    """Tell whether a moment's wait saves the other requests more time than it takes.

    The prefill would evict the conversation that is due back next, which would then evict a third.
    While it waits, that cascade stops and all the others hit. It waits for at most one turn of the
    others, and only while its first token can still come within `max_wait_seconds`.
    """
    model, speed = context.return_model, engine.prefill_tokens_per_second
    longest = min(context.max_wait_seconds, model.turn_seconds)
    if context.waited_seconds >= longest:  # also when waiting is off
        return False
    own_seconds = (context.prefix.tokens - context.cached_tokens(engine)) / speed
    first_token_seconds = context.waited_seconds + engine.queue_seconds(context.now) + own_seconds
    if first_token_seconds >= context.max_wait_seconds:
        return False
    returns_per_second = model.returns_per_second(eviction_age_seconds, longest)
    misses_per_second = returns_per_second / context.traffic_share
    # A second of waiting delays one request. A miss delays every request on the engine.
    return misses_per_second * evicted_tokens / speed * (engine.requests + 1) > 1
