"""The default policy: conversations stay where their prefix is, and newcomers spread."""

from collections import deque
from collections.abc import Sequence
from math import ceil
from statistics import median

from router.policy import rendezvous
from router.prefix import BLOCK_TOKENS, Prefix
from router.worker import Worker

_OPEN_LOAD = 1.25
"""A worker takes newcomers until it has this multiple of the mean load."""
_OVERLOAD = 1.5
"""Past this multiple of the mean load, a worker starts to shed conversations."""
_SPARE_REQUESTS = 2
"""Added to the overload limit, since a mean of a few requests is mostly noise."""
_REQUEST_TOKENS = 1024
"""The prefill that it is worth to escape one request's worth of overload."""
_ROOMY_FILL = 0.25
"""A cache that is no fuller than this always has room for a newcomer."""
_FORKS_PER_WORKER = 16


class Warm:
    def __init__(self) -> None:
        self._forks: deque[int] = deque()

    def choose(self, prefix: Prefix, workers: Sequence[Worker], now: float) -> Worker:
        loads = {worker: worker.requests(now) for worker in workers}
        mean = (sum(loads.values()) + 1) / len(workers)
        open_workers = [worker for worker in workers if loads[worker] < ceil(_OPEN_LOAD * mean)]
        open_workers = _with_room(open_workers)
        holders = _homes(prefix, workers) or self._holders(prefix, workers)
        if welcoming := [worker for worker in holders if worker in open_workers]:
            return _first(prefix, welcoming)
        if not holders:
            return rendezvous(prefix.head, open_workers)
        holder = min(holders, key=loads.__getitem__)
        excess = loads[holder] + 1 - ceil(_OVERLOAD * mean) - _SPARE_REQUESTS
        if excess <= 0:
            return holder
        other = rendezvous(prefix.head, open_workers)
        lost_tokens = (holder.index.links(prefix) - other.index.links(prefix)) * BLOCK_TOKENS
        return other if lost_tokens < excess * _REQUEST_TOKENS else holder

    def _holders(self, prefix: Prefix, workers: Sequence[Worker]) -> list[Worker]:
        """The workers that hold so much more of a newcomer's prefix that it should go to them."""
        links = [worker.index.links(prefix) for worker in workers]
        most = max(links)
        longest = [worker for worker, held in zip(workers, links, strict=True) if held == most]
        if continued := [worker for worker in longest if worker.index.continues(prefix)]:
            return continued
        popular = self._is_popular(prefix.chain[max(0, most - 1)], len(workers))
        enough = most - max(1, len(prefix.chain) // 8)
        if popular or min(links) >= enough:
            return []
        return [worker for worker, held in zip(workers, links, strict=True) if held >= enough]

    def _is_popular(self, fork: int, workers: int) -> bool:
        """Whether more recent newcomers share this prefix than one worker should take."""
        self._forks.append(fork)
        while len(self._forks) > _FORKS_PER_WORKER * workers:
            self._forks.popleft()
        sharers = self._forks.count(fork)
        return sharers > 1 and sharers * workers > len(self._forks)


def _with_room(workers: Sequence[Worker]) -> list[Worker]:
    """Conversations grow, so a newcomer avoids a cache that is filling faster than the others."""
    limit = max(_ROOMY_FILL, median(worker.fill for worker in workers))
    return [worker for worker in workers if worker.fill <= limit]


def _homes(prefix: Prefix, workers: Sequence[Worker]) -> list[Worker]:
    """Where this conversation has been. Heads collide, so the longest match tells which it is."""
    homes = [worker for worker in workers if prefix.head in worker.heads]
    if len(homes) < 2:
        return homes
    cached = [worker.index.match(prefix).cached_tokens for worker in homes]
    most = max(cached)
    return [worker for worker, tokens in zip(homes, cached, strict=True) if tokens == most]


def _first(prefix: Prefix, holders: Sequence[Worker]) -> Worker:
    """The home that the conversation used last, else the first in rendezvous order."""
    if prefix.head in holders[0].heads:
        return max(holders, key=lambda worker: worker.heads[prefix.head])
    return rendezvous(prefix.head, holders)
