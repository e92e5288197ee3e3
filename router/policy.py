"""What a policy is, and the baselines that the default is compared with."""

from collections.abc import Sequence
from typing import Protocol

from xxhash import xxh3_64_intdigest

from router.prefix import BLOCK_TOKENS, Prefix
from router.worker import Worker

_HASHED_BLOCKS = 1024 // BLOCK_TOKENS


class Policy(Protocol):
    def choose(self, prefix: Prefix, workers: Sequence[Worker], now: float) -> Worker:
        """Pick one of `workers`, which is never empty, and change none of them."""


def rendezvous(key: int, workers: Sequence[Worker]) -> Worker:
    """The first worker in an order that depends only on the key and on each worker's name."""
    packed = key.to_bytes(8)
    return max(workers, key=lambda worker: xxh3_64_intdigest(packed, worker.seed))


class RoundRobin:
    def __init__(self) -> None:
        self._turn = -1

    def choose(self, prefix: Prefix, workers: Sequence[Worker], now: float) -> Worker:
        self._turn += 1
        return workers[self._turn % len(workers)]


class LeastLoaded:
    def __init__(self) -> None:
        self._ties = RoundRobin()

    def choose(self, prefix: Prefix, workers: Sequence[Worker], now: float) -> Worker:
        loads = [(worker.requests(now), worker.prefill_tokens) for worker in workers]
        least = min(loads)
        idlest = [worker for worker, load in zip(workers, loads, strict=True) if load == least]
        return self._ties.choose(prefix, idlest, now)


class PrefixHash:
    """Hashes the start of the prompt and ignores load."""

    def choose(self, prefix: Prefix, workers: Sequence[Worker], now: float) -> Worker:
        blocks = min(_HASHED_BLOCKS, len(prefix.chain) - 1)
        return rendezvous(prefix.chain[blocks] if blocks else prefix.head, workers)
