"""One model's pool of workers."""

from collections.abc import Callable, Container, Mapping

from router.config import RoutingConfig
from router.errors import NoWorkerError
from router.lease import Lease
from router.policy import LeastLoaded, Policy, PrefixHash, RoundRobin
from router.prefix import Prefix
from router.warm import Warm
from router.worker import Capacity, Load, Worker, WorkerStats

_POLICIES: Mapping[str, Callable[[], Policy]] = {
    "warm": Warm,
    "round_robin": RoundRobin,
    "least_loaded": LeastLoaded,
    "prefix_hash": PrefixHash,
}


class Router:
    """For one thread. `now` is in seconds, on any clock that never goes back.

    News of a worker that is not in the pool is ignored, since a probe can outlast a removal.
    """

    def __init__(self, config: RoutingConfig) -> None:
        self._policy = _POLICIES[config.policy]()
        self._without_ids = self._policy if config.policy == "round_robin" else LeastLoaded()
        self._workers: dict[str, Worker] = {}

    def add(self, name: str, capacity: Capacity, now: float) -> None:
        """Add an available worker, or update the capacity of a known one."""
        if worker := self._workers.get(name):
            worker.resize(capacity)
        else:
            self._workers[name] = Worker(name, capacity)

    def remove(self, name: str) -> None:
        self._workers.pop(name, None)

    def set_available(self, name: str, available: bool) -> None:
        """An unavailable worker gets no requests, but keeps its index and its leases."""
        if worker := self._workers.get(name):
            worker.available = available

    def forget(self, name: str) -> None:
        """The worker restarted or cleared its cache."""
        if worker := self._workers.get(name):
            worker.forget()

    def observe(self, name: str, load: Load, now: float) -> None:
        if worker := self._workers.get(name):
            worker.observe(load, now)

    def route(self, prefix: Prefix, now: float, exclude: Container[str] = ()) -> Lease:
        """Choose a worker, index the prompt there and reserve its load, all in one step."""
        workers = [w for w in self._workers.values() if w.available and w.name not in exclude]
        if not workers:
            raise NoWorkerError(f"none of {len(self._workers)} workers can take the request")
        policy = self._policy if prefix.tokens else self._without_ids
        return Lease(policy.choose(prefix, workers, now), prefix, now)

    def workers(self) -> Mapping[str, WorkerStats]:
        return {name: worker.stats() for name, worker in self._workers.items()}
