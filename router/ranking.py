"""How gateways that cannot see each other's evictions still agree on who moves and who waits.

Each sees only some turns, so none knows what a crowded worker has evicted. But all soon know which
conversations it serves. So they rank those by head, and the last in rank give way.
"""

from router.crowding import is_worth_a_wait, takes_moves
from router.lines import Line
from router.policy import Request, rendezvous
from router.worker import Worker

_ROOMY_FILL = 0.7
"""No conversation leaves for want of room while those before it fill less than this."""
_UNEVEN = 1.15
"""Nor while they fill less than this multiple of the pool's mean."""


class Rank:
    """A conversation's place in its worker's cache, if the seats were dealt out by rank."""

    def __init__(self, request: Request, line: Line, home: Worker) -> None:
        self._request, self._home = request, home
        seats, prefix = home.seats, request.prefix
        others = [other for other in seats.owners if isinstance(other, Line) and other is not line]
        booked_tokens = seats.tokens + seats.needed_tokens(prefix)
        unshared = booked_tokens / (sum(other.tokens for other in others) + prefix.tokens)
        self._start_tokens = unshared * sum(o.tokens for o in others if o.head < line.head)
        self._own_tokens = unshared * prefix.tokens

    @staticmethod
    def matters(request: Request, home: Worker) -> bool:
        return 0 < _ROOMY_FILL * home.cache_tokens < home.seats.tokens + request.prefix.tokens

    def refuge(self) -> Worker | None:
        """A worker that is emptier than most, if the conversation stands past its own's share."""
        request, home, half_tokens = self._request, self._home, self._own_tokens / 2
        workers = request.workers
        mean_fill = sum(w.seats.tokens for w in workers) / sum(w.cache_tokens for w in workers)
        share_tokens = home.cache_tokens * max(_ROOMY_FILL, mean_fill * _UNEVEN)
        if self._start_tokens + half_tokens <= share_tokens:
            return None
        emptier = [
            worker
            for worker in workers
            if worker.seats.tokens + half_tokens < mean_fill * worker.cache_tokens
            and takes_moves(worker, home)
        ]
        return rendezvous(request.prefix.conversation_key, emptier) if emptier else None

    def should_wait(self) -> bool:
        request, home = self._request, self._home
        if self._start_tokens + self._own_tokens <= home.cache_tokens:
            return False
        idle_seconds = home.cache.index.victim_idle_seconds(request.prefix, request.now) or 0.0
        return is_worth_a_wait(request, home, self._own_tokens, idle_seconds)
