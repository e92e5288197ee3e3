"""Placement finds an engine for a conversation that has no cached prefix worth following."""

from collections.abc import Sequence
from statistics import median_low

from router.conversations.tracker import MIN_RETURN_RATE, application_key
from router.engine import Engine
from router.policies.base import RoutingContext, rendezvous
from router.policies.warm.params import PARAMS


def place(context: RoutingContext) -> Engine:
    return rendezvous(context.prefix.conversation_key, candidates(context))


def candidates(context: RoutingContext) -> Sequence[Engine]:
    """Filter the engines by requests, prefill queue and cache utilization. At least one passes.

    A conversation that is unlikely to return is placed more strictly by load, and needs no room.
    """
    tolerance = PARAMS.replica_tolerance if context.has_other_replicas else PARAMS.tolerance
    application = None if context.conversation else application_key(context.prefix)
    return_rate = context.return_model.return_rate(application)
    limit = context.mean_requests * (1 + return_rate * tolerance.share_of_mean_requests)
    engines = context.engines
    engines = [e for e in engines if e.requests < limit * e.ramp or not e.requests] or engines
    queues = {engine: engine.queue_seconds(context.now) for engine in engines}
    longest = min(queues.values()) + return_rate * tolerance.queue_seconds
    engines = [engine for engine, seconds in queues.items() if seconds <= longest]
    if return_rate < MIN_RETURN_RATE:
        return engines
    # Conversations grow, so a new one avoids a cache that is filling faster than the others.
    used = {engine: engine.utilization for engine in engines}
    fullest = max(PARAMS.low_utilization, median_low(used.values()) + tolerance.utilization)
    return [engine for engine, utilization in used.items() if utilization <= fullest]
