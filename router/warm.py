"""The default policy: conversations stay where their prefix is, and newcomers spread."""

from collections import Counter, deque
from math import ceil

from router.crowding import refuge, should_wait, victim_idle_seconds
from router.hashing import BLOCK_TOKENS
from router.lines import Line
from router.openings import first_open, open_workers
from router.policy import Request, rendezvous
from router.ranking import Rank
from router.worker import Worker

_OVERLOAD = 1.5
"""Past this multiple of the mean load, a worker starts to shed conversations."""
_SPARE_REQUESTS = 2
"""Added to the overload limit, since a mean of a few requests is mostly noise."""
_REQUEST_TOKENS = 1024
"""The prefill that it is worth to escape one request's worth of overload."""
_FORKS_PER_WORKER = 16


class Warm:
    def __init__(self) -> None:
        self._forks: deque[int] = deque()
        self._sharers: Counter[int] = Counter()

    def choose(self, request: Request) -> Worker | None:
        prefix, line, workers = request.prefix, request.line, request.workers
        home, held, most = request.home, request.home_cached_tokens, request.most_cached_tokens
        enough = most - max(BLOCK_TOKENS, prefix.tokens // 8)
        if line and most > max(held, line.tokens):  # another gateway sent a later turn elsewhere
            enough = most
        if line and home and held >= enough:
            return _from_home(request, line, home, held)
        fork = prefix.block_hashes[most // BLOCK_TOKENS]
        if (not line and self._is_popular(fork, len(workers))) or enough <= 0:
            return first_open(request)
        return _among_holders(request, enough)

    def _is_popular(self, fork: int, workers: int) -> bool:
        """Whether more recent newcomers share this prefix than one worker should take."""
        forks, sharers = self._forks, self._sharers
        forks.append(fork)
        sharers[fork] += 1
        while len(forks) > _FORKS_PER_WORKER * workers:
            oldest = forks.popleft()
            if others := sharers.pop(oldest) - 1:
                sharers[oldest] = others
        return sharers[fork] > 1 and sharers[fork] * workers > len(forks)


def _from_home(request: Request, line: Line, home: Worker, held_tokens: int) -> Worker | None:
    if request.among_replicas and not home.cache.exact and Rank.matters(request, home):
        rank = Rank(request, line, home)
        if other := rank.refuge():
            return other
        if home.fill >= 1:
            return None if rank.should_wait() else home
        return _unless_overloaded(request, home, held_tokens)
    idle_seconds = victim_idle_seconds(request, home)
    if idle_seconds is None:
        return _unless_overloaded(request, home, held_tokens)
    if other := refuge(request, home, held_tokens, idle_seconds):
        return other
    return None if should_wait(request, line, home, held_tokens, idle_seconds) else home


def _among_holders(request: Request, enough_tokens: int) -> Worker:
    prefix = request.prefix
    link = enough_tokens // BLOCK_TOKENS
    candidates = [worker for worker in open_workers(request) if worker.cache.may_hold(prefix, link)]
    while candidates:
        first = rendezvous(prefix.conversation_key, candidates)
        if first.cache.tokens(prefix) >= enough_tokens:
            return first
        candidates.remove(first)
    likely = [worker for worker in request.workers if worker.cache.may_hold(prefix, link)]
    for holder in sorted(likely, key=lambda worker: worker.requests):
        if (held_tokens := holder.cache.tokens(prefix)) >= enough_tokens:
            return _unless_overloaded(request, holder, held_tokens)
    return first_open(request)


def _unless_overloaded(request: Request, holder: Worker, held_tokens: int) -> Worker:
    excess = holder.requests + 1 - ceil(_OVERLOAD * request.mean_requests) - _SPARE_REQUESTS
    if excess <= 0:
        return holder
    other = first_open(request)
    lost_tokens = (held_tokens - other.cache.tokens(request.prefix)) * holder.cache.trust
    return other if lost_tokens < excess * _REQUEST_TOKENS else holder
