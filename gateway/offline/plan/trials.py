"""A trial plays the load on some number of workers. A search finds the fewest that suffice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil
from statistics import fmean

from gateway.offline.plan.load import Schedule
from gateway.offline.plan.scripts import Script
from gateway.simulator import Client, EngineSpec, SimulatedEngine, play
from router import BLOCK_TOKENS, RoutingConfig

_BLOCKS_A_PROMPT = 128
"""Long prompts get coarser blocks than the worker's, which is quicker and hits a little less."""


@dataclass(frozen=True)
class Target:
    seconds: float
    percentile: float

    @property
    def figure(self) -> str:
        return f"p{self.percentile:g} time to first token"


@dataclass(frozen=True)
class Trial:
    workers: int
    first_token_seconds: float
    """This is the target's percentile."""
    mean_first_token_seconds: float
    mean_prefill_tokens: float
    hit_rate: float
    requests_per_second: float | None


@dataclass(frozen=True)
class Simulation:
    schedule: Schedule
    spec: EngineSpec
    routing: RoutingConfig
    target: Target
    requests: int
    """A trial measures this many requests, after the schedule's warm-up."""

    def run(self, scripts: Sequence[Script], workers: int, advance: Callable[[], None]) -> Trial:
        clients = (
            Client((turn for index, copy in plays for turn in scripts[index].play(copy)), start_at)
            for start_at, plays in self.schedule.clients()
        )
        engines = [SimulatedEngine(self.spec) for _ in range(workers)]
        start = self.schedule.warm_up_requests
        waits, answered_at, prompt_tokens, cached_tokens = [], [], 0, 0
        played = islice(play(clients, engines, self.routing), start + self.requests)
        for number, served in enumerate(played):
            advance()
            if number < start:
                continue
            waits.append(served.first_token_at - served.arrived_at)
            answered_at.append(served.first_token_at)
            prompt_tokens += served.turn.prefix.tokens
            cached_tokens += served.cached_tokens
        seconds = answered_at[-1] - answered_at[0]
        return Trial(
            workers=workers,
            first_token_seconds=sorted(waits)[ceil(len(waits) * self.target.percentile / 100) - 1],
            mean_first_token_seconds=fmean(waits),
            mean_prefill_tokens=(prompt_tokens - cached_tokens) / len(waits),
            hit_rate=cached_tokens / prompt_tokens,
            requests_per_second=(len(waits) - 1) / seconds if seconds else None,
        )


def coarsened(spec: EngineSpec, mean_prompt_tokens: float) -> EngineSpec:
    size = spec.block_tokens
    while 2 * size <= min(BLOCK_TOKENS, mean_prompt_tokens / _BLOCKS_A_PROMPT):
        size *= 2
    return replace(spec, block_tokens=size)


def fewest(suffices: Callable[[int], bool], guess: int, most: int) -> int | None:
    """Return the least number up to `most` that suffices. The one below it has been seen to fail.

    Steps away from the guess double until they pass the answer, and the rest is a bisection.
    """
    failed, enough = 0, most + 1
    number, step = min(guess, most), max(1, guess // 4)
    while enough - failed > 1:
        if suffices(number):
            enough = number
        else:
            failed = number
        if enough > most:
            number = min(most, failed + step)
        elif not failed:
            number = max(1, enough - step)
        else:
            number = (failed + enough) // 2
        step *= 2
    return enough if enough <= most else None
