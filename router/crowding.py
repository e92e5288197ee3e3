"""What a returning conversation does when its worker's seats no longer fit the cache."""

from math import inf

from router.lines import Line
from router.policy import Request, rendezvous
from router.worker import Worker

_PAYBACK_TURNS = 3
"""A move must save its own recomputation within this many turns."""
_REPLICA_HEADROOM = 0.1
"""Other gateways may be moving conversations into the same room."""


def victim_idle_seconds(request: Request, home: Worker) -> float | None:
    """How long the blocks that this turn would evict have been idle. None if all seats fit."""
    if not home.cache_tokens or _overfill(request, home) <= 0:
        return None
    return home.cache.index.victim_idle_seconds(request.prefix, request.now)


def refuge(request: Request, home: Worker, held_tokens: int, idle_seconds: float) -> Worker | None:
    """A worker with room, if the move pays. The cheapest to recompute is the first to qualify."""
    habits, prefix = request.habits, request.prefix
    share = 1 - _REPLICA_HEADROOM * request.among_replicas
    roomy = [
        worker
        for worker in request.workers
        if worker.seats.tokens + prefix.tokens <= share * worker.cache_tokens
        and takes_moves(worker, home)
    ]
    if not roomy:
        return None
    other = rendezvous(prefix.conversation_key, roomy)
    relief = min(_overfill(request, home), prefix.tokens)
    # Another gateway may go on sending the conversation to its old worker.
    turns = min(_PAYBACK_TURNS, habits.turns_to_come) * request.own_share**2
    saved = turns * relief * habits.return_chance(idle_seconds, inf)
    return other if held_tokens - other.cache.tokens(prefix) < saved else None


def takes_moves(worker: Worker, home: Worker) -> bool:
    return worker.requests <= (home.requests + 1) * 2 * worker.ramp


def should_wait(
    request: Request, line: Line, home: Worker, held_tokens: int, idle_seconds: float
) -> bool:
    prefix = request.prefix
    kept = line.tokens if line.is_extended_by(prefix) else home.seats.kept_tokens(line, prefix)
    return is_worth_a_wait(request, home, (kept - held_tokens) * home.cache.trust, idle_seconds)


def is_worth_a_wait(
    request: Request, home: Worker, evicted_tokens: float, idle_seconds: float
) -> bool:
    """Whether a conversation that has been evicted should sit out one round.

    Recomputing it evicts the conversation that is due back next, which then does the same to a
    third. While it waits that chain is broken, and all the others hit.
    """
    habits = request.habits
    longest = min(request.max_wait_seconds, habits.round_seconds)
    if request.waited_seconds >= longest:  # also when waiting is off
        return False
    prefill_seconds = evicted_tokens / home.prefill_tokens_per_second
    repeats_per_second = habits.returns_per_second(idle_seconds, longest) / request.own_share
    # Each second of waiting costs one request a second. Each repeat holds up all on the worker.
    return repeats_per_second * prefill_seconds * (home.requests + 1) > 1


def _overfill(request: Request, home: Worker) -> int:
    return home.seats.tokens + home.seats.needed_tokens(request.prefix) - home.cache_tokens
