"""One served model, with its own tokenizer, budget and pool of workers."""

import time

from budget.serving import Fitter
from gateway.base.errors import UsageError, unavailable
from gateway.base.log import log
from gateway.base.tasks import Tasks
from gateway.config import Config
from gateway.models.counting import AnyCounter, Counting
from gateway.models.tokenizers import Tokenizers
from gateway.tenants.admission import Admission
from gateway.workers.card import Card
from gateway.workers.connections import Connections
from gateway.workers.worker import Worker
from router import Router


class Model:
    def __init__(
        self,
        card: Card,
        config: Config,
        tokenizers: Tokenizers,
        connections: Connections,
        tasks: Tasks,
    ) -> None:
        self.name = card.name
        self.root = card.root
        self.config = config.for_model(self.name)
        self.router = Router(self.config.routing)
        self.workers: dict[str, Worker] = {}
        self.left_at = 0.0
        """When a worker last left."""
        self.admission = Admission(config, self._available_workers)
        self.budgets = config.budgets(self.name)
        self._fitters: dict[str, Fitter] = {}
        self._window: int | None = None
        self._tokenizers = tokenizers
        self._connections = connections
        self._tasks = tasks
        self.counting = self._start_counting()
        self.problem = self.counting.problem

    @property
    def ready(self) -> bool:
        return self.problem is None and any(worker.healthy for worker in self.workers.values())

    @property
    def fitter(self) -> Fitter | None:
        return self._fitters.get("")

    def counter_and_fitter(self, tenant: str, salt: str) -> tuple[AnyCounter, Fitter]:
        if self.problem or not self.fitter:
            raise unavailable(f"The model {self.name} cannot be served: {self.problem}.")
        return self.counting.counter(salt), self._fitters.get(tenant, self.fitter)

    def is_adapter(self, name: str) -> bool:
        return name != self.name and any(
            worker.card and name in worker.card.adapters for worker in self.workers.values()
        )

    def workers_without(self, name: str) -> frozenset[str]:
        return frozenset(url for url, worker in self.workers.items() if not worker.serves(name))

    async def check(self, config: Config) -> None:
        """Raises UsageError or TokenizerError for an edit that would break what works."""
        own = config.for_model(self.name)
        if self.counting.has_tokenizer and not self._next_counting.follows(self.root, own):
            await self._tokenizers.load(own.tokenizer or self.root, own)
        try:
            for budget in config.budgets(self.name).values():
                if self._window and not self.problem:
                    Fitter(budget, self._window)
        except ValueError as error:
            raise UsageError(f"{self.name}: {error}") from None

    def close(self) -> None:
        self._checking.cancel()

    def configure(self, config: Config) -> None:
        self.config = config.for_model(self.name)
        self.router.configure(self.config.routing)
        self.admission.configure(config)
        if (budgets := config.budgets(self.name)) != self.budgets:
            self.budgets, self._window = budgets, None
            self._set_budget()
        self._follow_tokenizer()

    def update(self, worker: Worker) -> None:
        """Takes in a new worker, or what has changed about a known one."""
        self.workers[worker.url] = worker
        self.router.add(worker.url, worker.scrape.capacity, time.monotonic())
        self.offer(worker)
        self._set_budget()
        self._follow_tokenizer()

    def offer(self, worker: Worker) -> None:
        self.router.set_available(worker.url, worker.available)
        self.admission.advance()

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.url]
        self.router.remove(worker.url)
        self.left_at = time.monotonic()
        self._set_budget()
        self._follow_tokenizer()

    def _available_workers(self) -> int:
        return sum(worker.available for worker in self.workers.values())

    def _follow_tokenizer(self) -> None:
        """Other weights may have taken over the served name."""
        roots = [worker.card.root for worker in self.workers.values() if worker.card]
        if roots and self.root not in roots:
            self.root = roots[0]
        if not self._next_counting.follows(self.root, self.config):
            self._checking.cancel()
            self._start_counting()

    def _start_counting(self) -> Counting:
        self._next_counting = Counting(
            self.name, self.root, self.config, self.workers, self._tokenizers, self._connections
        )
        self._checking = self._tasks.start(self._next_counting.run(self._use))
        return self._next_counting

    def _use(self, counting: Counting) -> None:
        """After a reload, the former settings serve until the new ones can."""
        if counting.problem is None or self.counting.problem:
            self.counting = counting
        if self.counting.problem:
            self._fail(self.counting.problem)
        self._set_budget()

    def _set_budget(self) -> None:
        if self.counting.problem:
            return
        # Workers that are down count too: a window that followed their health would move the cuts.
        windows = [w.card.window for w in self.workers.values() if w.card and w.card.window]
        fallback = self._window or self.budgets[""].window or self.counting.window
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
                for problem in sorted({w for own in self._fitters.values() for w in own.warnings}):
                    log("budget_warning", level="warning", model=self.name, problem=problem)

    def _fail(self, problem: str) -> None:
        if problem != self.problem:
            log("model_unusable", level="error", model=self.name, problem=problem)
        self.problem = problem
