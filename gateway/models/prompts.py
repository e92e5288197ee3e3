"""The token counter and the budgets of one model, kept in step with its workers and config."""

from collections.abc import Mapping

from budget.serving import Fitter
from gateway.base.errors import UsageError, unavailable
from gateway.base.log import log
from gateway.config import Config
from gateway.models.counting import AnyCounter, Counting
from gateway.models.media_limits import MediaLimits
from gateway.models.resources import Resources
from gateway.models.tokenizers import SLOW_HUB_SECONDS
from gateway.workers.card import ModelCard
from gateway.workers.worker import Worker


class PromptProcessor:
    """`workers` is the pool's own table, by URL, and is read afresh each time."""

    def __init__(
        self, card: ModelCard, config: Config, workers: Mapping[str, Worker], resources: Resources
    ) -> None:
        self._name = card.name
        self.root = card.root
        self._config = config.for_model(self._name)
        self._budgets = config.budgets(self._name)
        self._workers = workers
        self._fitters: dict[str, Fitter] = {}
        self._window: int | None = None
        self._resources = resources
        self.media_limits = MediaLimits()
        self.counting = self._start_counting()
        self.problem = self.counting.problem
        """While there is a problem, no prompt can be prepared."""

    @property
    def fitter(self) -> Fitter | None:
        """The model's own fitter serves every tenant that has no budget of its own."""
        return self._fitters.get("")

    def window(self, tenant: str) -> int | None:
        fitter = self._fitters.get(tenant, self.fitter)
        return fitter.window if fitter else None

    def counter_and_fitter(
        self, tenant: str, salt: str, media_tokens: int
    ) -> tuple[AnyCounter, Fitter]:
        if self.problem or not self.fitter:
            raise unavailable(f"The model {self._name} cannot be served: {self.problem}.")
        return self.counting.counter(salt, media_tokens), self._fitters.get(tenant, self.fitter)

    async def check(self, config: Config) -> None:
        """Raise UsageError or TokenizerError for an edit that would break what works."""
        own = config.for_model(self._name)
        if self.counting.tokenizer and not self._next_counting.follows(self.root, own):
            await self._resources.tokenizers.load(own.tokenizer or self.root, own, SLOW_HUB_SECONDS)
        try:
            for budget in config.budgets(self._name).values():
                if self._window and not self.problem:
                    Fitter(budget, self._window)
        except ValueError as error:
            raise UsageError(f"{self._name}: {error}") from None

    def close(self) -> None:
        self._checking.cancel()

    def configure(self, config: Config) -> None:
        self._config = config.for_model(self._name)
        if (budgets := config.budgets(self._name)) != self._budgets:
            self._budgets, self._window = budgets, None
            self._set_budget()
        self._follow_tokenizer()

    def workers_changed(self) -> None:
        self._set_budget()
        self._follow_tokenizer()

    def _follow_tokenizer(self) -> None:
        """Load a new tokenizer if need be: other weights may have taken the served name."""
        roots = [worker.card.root for worker in self._workers.values() if worker.card]
        if roots and self.root not in roots:
            self.root = roots[0]
        if not self._next_counting.follows(self.root, self._config):
            self._checking.cancel()
            self._start_counting()

    def _start_counting(self) -> Counting:
        counting = Counting(self._name, self.root, self._config, self._workers, self._resources)
        self._next_counting = counting
        self._checking = self._resources.tasks.start(counting.run(self._use))
        return counting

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
        windows = [w.card.window for w in self._workers.values() if w.card and w.card.window]
        stated = self.counting.tokenizer.window if self.counting.tokenizer else None
        fallback = self._window or self._budgets[""].window or stated
        window = min(windows, default=fallback)
        if window is None:
            self._fail("its workers report no max_model_len; set context_budget.window")
        elif window != self._window:
            self._window = window
            memo = self._resources.tokenizers.memo
            try:
                self._fitters = {
                    name: Fitter(own, window, memo) for name, own in self._budgets.items()
                }
            except ValueError as error:
                self._fail(str(error))
            else:
                self.problem = None
                log("model_ready", model=self._name, window=window, budget=self._fitters[""].budget)
                for problem in sorted({w for own in self._fitters.values() for w in own.warnings}):
                    log("budget_warning", level="warning", model=self._name, problem=problem)

    def _fail(self, problem: str) -> None:
        if problem != self.problem:
            log("model_unusable", level="error", model=self._name, problem=problem)
        self.problem = problem
