"""One served model, with its own tokenizer, budget and pool of workers."""

import asyncio
import time

from budget.counting import ChatTokenizer
from budget.errors import TokenizerError
from budget.fit import Fitter
from gateway.config import ModelConfig
from gateway.errors import unavailable
from gateway.reporting.log import log
from gateway.workers.tokenizers import Tokenizers
from gateway.workers.worker import Worker
from router import Router

RELOAD_SECONDS = 30


class Model:
    def __init__(self, name: str, root: str, config: ModelConfig) -> None:
        self.name = name
        self.config = config
        self.router = Router(config.routing)
        self.workers: dict[str, Worker] = {}
        self.tokenizer: ChatTokenizer | None = None
        self.fitter: Fitter | None = None
        self.problem: str | None = "its tokenizer is still loading"
        self.root = root
        self._window: int | None = None

    @property
    def ready(self) -> bool:
        return self.problem is None and any(worker.healthy for worker in self.workers.values())

    def counting(self) -> tuple[ChatTokenizer, Fitter]:
        if self.problem or not self.tokenizer or not self.fitter:
            raise unavailable(f"The model {self.name} cannot be served: {self.problem}.")
        return self.tokenizer, self.fitter

    def is_adapter(self, name: str) -> bool:
        return name != self.name and any(
            worker.card and name in worker.card.adapters for worker in self.workers.values()
        )

    def workers_without(self, name: str) -> frozenset[str]:
        return frozenset(url for url, worker in self.workers.items() if not worker.serves(name))

    def update(self, worker: Worker) -> None:
        """Takes in a new worker, or what has changed about a known one."""
        self.workers[worker.url] = worker
        self.router.add(worker.url, worker.scrape.capacity, time.monotonic())
        self.router.set_available(worker.url, worker.healthy)
        self._set_budget()

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.url]
        self.router.remove(worker.url)
        self._set_budget()

    async def load(self, tokenizers: Tokenizers) -> None:
        """Tries until it succeeds: a hub or a volume may come back."""
        source = self.config.tokenizer or self.root
        while self.tokenizer is None:
            try:
                self.tokenizer = await tokenizers.load(source, self.config)
            except TokenizerError as error:
                self._fail(f"{error}; name a hub model or a folder with --tokenizer")
                await asyncio.sleep(RELOAD_SECONDS)
        self._set_budget()

    def _set_budget(self) -> None:
        if self.tokenizer is None:
            return
        # Workers that are down count too: a window that followed their health would move the cuts.
        windows = [w.card.window for w in self.workers.values() if w.card and w.card.window]
        budget = self.config.context_budget
        window = min(windows, default=self._window or budget.window or self.tokenizer.window)
        if window is None:
            self._fail("its workers report no max_model_len; set context_budget.window")
        elif window != self._window:
            self._window = window
            try:
                self.fitter, self.problem = Fitter(budget, window), None
            except ValueError as error:
                self._fail(str(error))
            else:
                log("model_ready", model=self.name, window=window, budget=self.fitter.budget)

    def _fail(self, problem: str) -> None:
        if problem != self.problem:
            log("model_unusable", level="error", model=self.name, problem=problem)
        self.problem = problem
