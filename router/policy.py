"""What a policy is, and the baselines that the default is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from xxhash import xxh3_64_intdigest

from router.habits import Habits
from router.hashing import BLOCK_TOKENS, Prefix
from router.lines import Line
from router.worker import Worker

_HASHED_BLOCKS = 1024 // BLOCK_TOKENS
_LONE_SHARE = 0.8


@dataclass(frozen=True)
class Request:
    """All that a choice may depend on."""

    prefix: Prefix
    line: Line | None
    workers: Sequence[Worker]
    """Those that may take it. Never empty."""
    habits: Habits
    own_share: float
    """Of the pool's requests, the share that come through this gateway."""
    now: float
    waited_seconds: float
    max_wait_seconds: float

    @cached_property
    def home(self) -> Worker | None:
        """Where the conversation was last sent, if it may go there again."""
        return self.line.worker if self.line and self.line.worker in self.workers else None

    @cached_property
    def home_cached_tokens(self) -> int:
        return self.home.cache.tokens(self.prefix) if self.home else 0

    @cached_property
    def most_cached_tokens(self) -> int:
        """The longest hit on any worker, to within a block."""
        prefix, most = self.prefix, self.home_cached_tokens
        link = most // BLOCK_TOKENS + 1
        for worker in self.workers:
            if link >= len(prefix.block_hashes):
                break
            if worker.cache.may_hold(prefix, link):
                most = max(most, worker.cache.tokens(prefix))
                link = most // BLOCK_TOKENS + 1
        return most

    @cached_property
    def mean_requests(self) -> float:
        """With this one."""
        return (sum([worker.requests for worker in self.workers]) + 1) / len(self.workers)

    @property
    def among_replicas(self) -> bool:
        return self.own_share < _LONE_SHARE


class Policy(Protocol):
    def choose(self, request: Request) -> Worker | None:
        """Pick a worker and change none of them. None means that the request should wait."""


def rendezvous(key: int, workers: Sequence[Worker]) -> Worker:
    """The first worker in an order that depends only on the key and on each worker's name."""
    packed = key.to_bytes(8)
    return max(workers, key=lambda worker: xxh3_64_intdigest(packed, worker.seed))


class RoundRobin:
    def __init__(self) -> None:
        self._turn = -1

    def choose(self, request: Request) -> Worker:
        return self.next(request.workers)

    def next(self, workers: Sequence[Worker]) -> Worker:
        self._turn += 1
        return workers[self._turn % len(workers)]


class LeastLoaded:
    def __init__(self) -> None:
        self._ties = RoundRobin()

    def choose(self, request: Request) -> Worker:
        loads = {worker: (worker.requests, worker.prefill_tokens) for worker in request.workers}
        least = min(loads.values())
        return self._ties.next([worker for worker, load in loads.items() if load == least])


class PrefixHash:
    """Hashes the start of the prompt and ignores load."""

    def choose(self, request: Request) -> Worker:
        prefix = request.prefix
        blocks = min(_HASHED_BLOCKS, len(prefix.block_hashes) - 1)
        return rendezvous(
            prefix.block_hashes[blocks] if blocks else prefix.conversation_key, request.workers
        )
