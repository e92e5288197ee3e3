"""The planner fits the traffic once for each budget, and then searches over the workers."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from statistics import fmean
from typing import Any

from gateway.base.errors import UsageError
from gateway.offline.plan.budgets import budget_yaml, cheaper_setups
from gateway.offline.plan.load import Load, Schedule
from gateway.offline.plan.scripts import Script, scripts_of
from gateway.offline.plan.trials import Simulation, Target, Trial, coarsened, fewest
from gateway.offline.preparation import Preparation, refused
from gateway.offline.setups import Setup
from gateway.offline.traffic import Traffic
from gateway.simulator import EngineSpec

MAX_WARM_UP_REQUESTS = 1_000_000
_LEAST_REQUESTS, _MOST_REQUESTS = 2000, 20_000
"""By default a trial measures as many requests as its warm-up had, within these limits."""
_LEAST_SAVING = 0.03
"""A budget is left out unless its prompts are this much shorter than the previous one's."""
_GUESSED_PREFILL_SHARE = 0.4


@dataclass(frozen=True)
class Option:
    """An option is one budget, what it gives up, and the workers that it needs."""

    name: str
    yaml: str | None
    """The present budget needs none."""
    summary: dict[str, Any]
    workers: int | None
    """It is None if no number that was tried meets the target."""
    trials: list[Trial]

    @property
    def trial(self) -> Trial:
        """Return the trial with the fewest workers that suffice, or else the quickest."""
        quickest = min(self.trials, key=lambda trial: trial.first_token_seconds)
        return next((trial for trial in self.trials if trial.workers == self.workers), quickest)


@dataclass(frozen=True)
class Plan:
    load: Load
    target: Target
    options: list[Option]
    """The first has the present budget."""


@dataclass(frozen=True)
class Planner:
    traffic: Traffic
    load: Load
    target: Target
    spec: EngineSpec
    pause_seconds: float
    max_workers: int
    requests: int | None
    begin: Callable[[str, int], Callable[[], None]]
    """It is told of each task and its size, and returns what to call for each unit of it."""

    def run(self, present: Setup) -> Plan:
        scripts, summary = self._prepare(present)
        if not (lengths := _prompt_lengths(scripts)):
            raise UsageError(f"every request is refused under {present.name}")
        simulation = self._simulation(present, scripts, fmean(lengths))
        guess = self._guess(simulation.schedule, scripts)
        options = [
            Option("The present budget", None, summary, *self._search(simulation, scripts, guess))
        ]
        mean_tokens = fmean(lengths)
        for setup in cheaper_setups(present, lengths):
            scripts, summary = self._prepare(setup)
            lengths = _prompt_lengths(scripts)
            # Trimming can serve long requests that the present mode refuses.
            serves_more = refused(summary) < refused(options[-1].summary)
            if lengths and (serves_more or fmean(lengths) < (1 - _LEAST_SAVING) * mean_tokens):
                found = self._search(simulation, scripts, options[-1].trial.workers)
                options.append(Option(setup.name, budget_yaml(setup), summary, *found))
                mean_tokens = fmean(lengths)
        return Plan(self.load, self.target, options)

    def _prepare(self, setup: Setup) -> tuple[list[Script], dict[str, Any]]:
        advance = self.begin(f"Fitting: {setup.name}", self.traffic.requests)
        preparation = Preparation(setup, self.pause_seconds, advance)
        return scripts_of(self.traffic, preparation), preparation.summary()

    def _simulation(self, setup: Setup, scripts: list[Script], mean_tokens: float) -> Simulation:
        schedule = Schedule(self.load, scripts, self.traffic.requests, self.spec)
        if (warm_up := schedule.warm_up_requests) > MAX_WARM_UP_REQUESTS:
            raise UsageError(
                f"{self.load} take {warm_up:,} requests to build up, and the limit is "
                f"{MAX_WARM_UP_REQUESTS:,}: plan for a part of the load, and multiply"
            )
        requests = self.requests or min(max(warm_up, _LEAST_REQUESTS), _MOST_REQUESTS)
        spec = coarsened(self.spec, mean_tokens)
        return Simulation(schedule, spec, setup.config.routing, self.target, requests)

    def _guess(self, schedule: Schedule, scripts: list[Script]) -> int:
        turns = [turn for script in scripts for turn in script.turns]
        prefill = fmean(self.spec.prefill_seconds(t.shared_tokens, t.prompt_tokens) for t in turns)
        return max(1, ceil(schedule.rate * prefill / _GUESSED_PREFILL_SHARE))

    def _search(
        self, simulation: Simulation, scripts: list[Script], guess: int
    ) -> tuple[int | None, list[Trial]]:
        trials: list[Trial] = []

        def suffices(workers: int) -> bool:
            size = simulation.schedule.warm_up_requests + simulation.requests
            advance = self.begin(f"Trying {workers:,} workers", size)
            trials.append(simulation.run(scripts, workers, advance))
            return trials[-1].first_token_seconds <= self.target.seconds

        workers = fewest(suffices, guess, min(self.max_workers, simulation.schedule.useful_workers))
        return workers, sorted(trials, key=lambda trial: trial.workers)


def _prompt_lengths(scripts: list[Script]) -> list[int]:
    return [turn.prompt_tokens for script in scripts for turn in script.turns]
