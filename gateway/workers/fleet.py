"""All workers, grouped by the model that they serve."""

import time

from gateway.config import Config
from gateway.errors import ApiError, invalid, unavailable
from gateway.reporting.log import log
from gateway.tasks import Tasks
from gateway.workers.card import Card
from gateway.workers.model import Model
from gateway.workers.scrape import Scrape
from gateway.workers.tokenizers import Tokenizers
from gateway.workers.worker import Worker


class Fleet:
    def __init__(self, config: Config, tasks: Tasks, tokenizers: Tokenizers) -> None:
        self.workers = {url: Worker(url) for url in config.workers}
        self.models: dict[str, Model] = {}
        self.names: dict[str, Model] = {}
        self._config = config
        self._tasks = tasks
        self._tokenizers = tokenizers

    @property
    def ready(self) -> bool:
        return any(model.ready for model in self.models.values())

    async def load_named_tokenizers(self) -> None:
        """Raises TokenizerError, so that a mistake in the config shows at start-up."""
        for config in (self._config, *map(self._config.for_model, self._config.models)):
            if config.tokenizer:
                await self._tokenizers.load(config.tokenizer, config)

    def model(self, name: str | None) -> Model:
        if name in self.names:
            return self.names[name]
        if not self.models or name in self._config.models:
            raise unavailable("No worker of this model has answered yet.")
        served = ", ".join(sorted(self.names))
        if name:
            message = f"The model {name[:200]!r} does not exist. Served here: {served}."
            raise ApiError(404, "model_not_found", message, param="model")
        if len(self.models) > 1:
            raise invalid(f"Name a model. Served here: {served}.", "model")
        return next(iter(self.models.values()))

    def mark_up(self, worker: Worker, card: Card, scrape: Scrape) -> None:
        before = self._model_of(worker)
        restarted = _restarted(worker, scrape)
        changed = (None, card, scrape.capacity) != (
            worker.problem,
            worker.card,
            worker.scrape.capacity,
        )
        if not worker.healthy:
            log("worker_up", worker=worker.url, model=card.name)
        worker.problem, worker.card, worker.scrape = None, card, scrape
        model = self.models.get(card.name) or self._add_model(card)
        if before and before is not model:
            before.remove(worker)
        if changed:
            model.update(worker)
            self._index_names()
        if restarted:
            model.router.forget(worker.url)
        if scrape.load:
            model.router.observe(worker.url, scrape.load, time.monotonic())

    def mark_down(self, worker: Worker, problem: str) -> None:
        if problem != worker.problem:
            log("worker_down", level="warning", worker=worker.url, problem=problem)
        worker.problem = problem
        if model := self._model_of(worker):
            model.router.set_available(worker.url, False)

    def _model_of(self, worker: Worker) -> Model | None:
        return self.models.get(worker.card.name) if worker.card else None

    def _add_model(self, card: Card) -> Model:
        model = Model(card.name, card.root, self._config.for_model(card.name))
        self.models[card.name] = model
        self._tasks.start(model.load(self._tokenizers))
        return model

    def _index_names(self) -> None:
        self.names = {
            name: self.models[worker.card.name]
            for worker in self.workers.values()
            if worker.card
            for name in worker.card.names
        } | self.models


def _restarted(worker: Worker, scrape: Scrape) -> bool:
    if scrape.started_at is None:
        return not worker.healthy  # it was away, and nothing says that it is the same process
    return worker.scrape.started_at not in (None, scrape.started_at)
