"""One served model: its pools of workers and its prompt processor."""

from collections import ChainMap

from gateway.config import Config
from gateway.models.pool import WorkerPool
from gateway.models.prompts import PromptProcessor
from gateway.models.resources import Resources
from gateway.workers.card import ModelCard
from gateway.workers.worker import Role, Worker


class Model:
    def __init__(self, card: ModelCard, config: Config, resources: Resources) -> None:
        self.name = card.name
        self.config = config.for_model(self.name)
        self.pool = WorkerPool(config, self.config.routing)
        self.prefill_pool = WorkerPool(config, self.config.routing)
        self.pools = {Role.DECODE: self.pool, Role.PREFILL: self.prefill_pool}
        self.workers = ChainMap(self.pool.workers, self.prefill_pool.workers)
        self.prompts = PromptProcessor(card, config, self.workers, resources)

    @property
    def ready(self) -> bool:
        return not self.prompts.problem and any(w.healthy for w in self.pool.workers.values())

    def is_lora_adapter(self, name: str) -> bool:
        return name != self.name and any(
            worker.card and name in worker.card.adapters for worker in self.pool.workers.values()
        )

    def configure(self, config: Config) -> None:
        self.config = config.for_model(self.name)
        for pool in self.pools.values():
            pool.configure(config, self.config.routing)
        self.prompts.configure(config)

    def add(self, worker: Worker) -> None:
        self.pools[worker.role].add(worker)
        self.prompts.workers_changed()

    def remove(self, worker: Worker) -> None:
        self.pools[worker.role].remove(worker)
        self.prompts.workers_changed()
