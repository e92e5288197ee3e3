"""The workers of one model, with the router and the queue in front of them."""

import time

from gateway.config import Config
from gateway.tenants.admission import Admission
from gateway.workers.version import Release
from gateway.workers.worker import Worker
from router import Router, RoutingConfig


class WorkerPool:
    def __init__(self, config: Config, routing: RoutingConfig) -> None:
        self.workers: dict[str, Worker] = {}
        self.router = Router(routing)
        self.admission = Admission(config, self.available_count)
        self.last_removal_at = 0.0

    def configure(self, config: Config, routing: RoutingConfig) -> None:
        self.router.configure(routing)
        self.admission.configure(config)

    def available_count(self) -> int:
        return sum(worker.available for worker in self.workers.values())

    def workers_without(self, model_name: str, release: Release) -> frozenset[str]:
        """Return the URLs of the workers that lack a name, such as an adapter's, or are older."""
        return frozenset(
            url
            for url, worker in self.workers.items()
            if not worker.serves(model_name) or worker.version.release < release
        )

    def common_release(self) -> Release | None:
        """Return the release that every worker names, if there is one."""
        versions = [worker.version for worker in self.workers.values()]
        releases = {version.release if version.text else None for version in versions}
        return releases.pop() if len(releases) == 1 else None

    def is_older_than(self, release: Release) -> bool:
        """Whether there are available workers, and all of them are older."""
        releases = (w.version.release for w in self.workers.values() if w.available)
        return max(releases, default=release) < release

    def add(self, worker: Worker) -> None:
        """Take in a new worker, or the new capacity of a known one."""
        self.workers[worker.url] = worker
        self.router.add(worker.url, worker.scrape.capacity, time.monotonic())
        self.update_availability(worker)

    def update_availability(self, worker: Worker) -> None:
        self.router.set_available(worker.url, worker.available)
        self.admission.advance()

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.url]
        self.router.remove(worker.url)
        self.last_removal_at = time.monotonic()
