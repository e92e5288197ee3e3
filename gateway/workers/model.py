"""One served model, with its own tokenizer, budget and pool of workers."""

import asyncio
import time

from budget.counting import ChatTokenizer
from budget.errors import TokenizerError
from budget.fit import Fitter
from gateway.config import Config
from gateway.errors import unavailable
from gateway.reporting.log import log
from gateway.tasks import Tasks
from gateway.tenants.admission import Admission
from gateway.workers.card import Card
from gateway.workers.tokenizers import Tokenizers
from gateway.workers.worker import Worker
from router import Router

RELOAD_SECONDS = 30


class Model:
    def __init__(self, card: Card, config: Config, tokenizers: Tokenizers, tasks: Tasks) -> None:
        self.name = card.name
        self.root = card.root
        self.config = config.for_model(self.name)
        self.router = Router(self.config.routing)
        self.workers: dict[str, Worker] = {}
        self.admission = Admission(config.limits, self._available_workers)
        self.tokenizer: ChatTokenizer | None = None
        self.problem: str | None = "its tokenizer is still loading"
        self.budgets = config.budgets(self.name)
        self._fitters: dict[str, Fitter] = {}
        self._window: int | None = None
        self._tokenizers = tokenizers
        self._tasks = tasks
        self._loading = tasks.start(self._load())

    @property
    def ready(self) -> bool:
        return self.problem is None and any(worker.healthy for worker in self.workers.values())

    @property
    def fitter(self) -> Fitter | None:
        return self._fitters.get("")

    def counting(self, tenant: str) -> tuple[ChatTokenizer, Fitter]:
        if self.problem or not self.tokenizer or not self.fitter:
            raise unavailable(f"The model {self.name} cannot be served: {self.problem}.")
        return self.tokenizer, self._fitters.get(tenant, self.fitter)

    def is_adapter(self, name: str) -> bool:
        return name != self.name and any(
            worker.card and name in worker.card.adapters for worker in self.workers.values()
        )

    def workers_without(self, name: str) -> frozenset[str]:
        return frozenset(url for url, worker in self.workers.items() if not worker.serves(name))

    def fitters_for(self, config: Config) -> dict[str, Fitter]:
        """Raises ValueError if a budget does not go with the model's window."""
        window, budgets = self._window, config.budgets(self.name)
        return {name: Fitter(own, window) for name, own in budgets.items()} if window else {}

    def configure(self, config: Config) -> None:
        self.config = config.for_model(self.name)
        self.router.configure(self.config.routing)
        self.admission.limits = config.limits
        self.admission.advance()
        if (budgets := config.budgets(self.name)) != self.budgets:
            self.budgets, self._window = budgets, None
            self._set_budget()
        self._loading.cancel()
        self._loading = self._tasks.start(self._load())

    def update(self, worker: Worker) -> None:
        """Takes in a new worker, or what has changed about a known one."""
        self.workers[worker.url] = worker
        self.router.add(worker.url, worker.scrape.capacity, time.monotonic())
        self.offer(worker)
        self._set_budget()

    def offer(self, worker: Worker) -> None:
        self.router.set_available(worker.url, worker.available)
        self.admission.advance()

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.url]
        self.router.remove(worker.url)
        self._set_budget()

    def _available_workers(self) -> int:
        return sum(worker.available for worker in self.workers.values())

    async def _load(self) -> None:
        """Tries until it succeeds: a hub or a volume may come back."""
        while True:
            source = self.config.tokenizer or self.root
            try:
                self.tokenizer = await self._tokenizers.load(source, self.config)
            except TokenizerError as error:
                self._window = None
                self._fail(f"{error}; name a hub model or a folder with --tokenizer")
                await asyncio.sleep(RELOAD_SECONDS)
            else:
                return self._set_budget()

    def _set_budget(self) -> None:
        if self.tokenizer is None:
            return
        # Workers that are down count too: a window that followed their health would move the cuts.
        windows = [w.card.window for w in self.workers.values() if w.card and w.card.window]
        fallback = self._window or self.budgets[""].window or self.tokenizer.window
        window = min(windows, default=fallback)
        if window is None:
            self._fail("its workers report no max_model_len; set context_budget.window")
        elif window != self._window:
            self._window = window
            try:
                self._fitters = {name: Fitter(own, window) for name, own in self.budgets.items()}
            except ValueError as error:
                self._fail(str(error))
            else:
                self.problem = None
                log("model_ready", model=self.name, window=window, budget=self._fitters[""].budget)

    def _fail(self, problem: str) -> None:
        if problem != self.problem:
            log("model_unusable", level="error", model=self.name, problem=problem)
        self.problem = problem
