"""Which workers are open to a conversation that has no reason to be anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from statistics import median_low

from router.lines import SEATED_SHARE, kind_of
from router.policy import Request, rendezvous
from router.worker import Worker

_ROOMY_FILL = 0.25
"""A cache that is no fuller than this always has room for a newcomer."""


@dataclass(frozen=True, slots=True)
class _Slack:
    """How much worse than its peers a worker may be, and still be taken for being first in order.

    The order is all that another gateway, or this one after a restart, has to go by.
    """

    requests: float
    """As a share of the mean."""
    queue_seconds: float
    fill: float


_ALONE = _Slack(requests=0.25, queue_seconds=0.05, fill=0.0)
_AMONG_REPLICAS = _Slack(requests=2.0, queue_seconds=1.0, fill=inf)


def open_workers(request: Request) -> Sequence[Worker]:
    """Never empty. A request that is unlikely to return gets little slack and needs no seat."""
    workers, now = request.workers, request.now
    allowed = _AMONG_REPLICAS if request.among_replicas else _ALONE
    chance = request.habits.return_share(None if request.line else kind_of(request.prefix))
    most = request.mean_requests * (1 + chance * allowed.requests)
    workers = [w for w in workers if w.requests < most * w.ramp or not w.requests] or workers
    queues = [worker.queue_seconds(now) for worker in workers]
    longest = min(queues) + chance * allowed.queue_seconds
    workers = [worker for worker, queue in zip(workers, queues, strict=True) if queue <= longest]
    if chance < SEATED_SHARE:
        return workers
    # Conversations grow, so a newcomer avoids a cache that is filling faster than the others.
    fills = [worker.fill for worker in workers]
    fullest = max(_ROOMY_FILL, median_low(fills) + allowed.fill)
    return [worker for worker, fill in zip(workers, fills, strict=True) if fill <= fullest]


def first_open(request: Request) -> Worker:
    return rendezvous(request.prefix.conversation_key, open_workers(request))
