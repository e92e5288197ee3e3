"""A load says when conversations start. The file's are played again and again to sustain it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count, islice
from math import ceil, sqrt
from random import Random
from statistics import fmean

from gateway.offline.plan.scripts import Script
from gateway.simulator import EngineSpec

_BUILT_UP = 0.9
"""A rate is reached once conversations have run long enough for this share of their requests."""

Play = tuple[int, int]
"""A play is a conversation's index in the file, and a copy number: 0 at first, then unique."""


@dataclass(frozen=True)
class Load:
    """Exactly one of the two is set."""

    concurrency: int | None = None
    """This many conversations are open. One that ends is replaced at once."""
    rate: float | None = None
    """This many requests come in a second, on average, however slowly they are answered."""

    def __str__(self) -> str:
        if self.concurrency:
            return f"{self.concurrency:,} conversations at once"
        return f"{self.rate:g} requests a second"


class Schedule:
    """A schedule is the same for every budget and number of workers, so that trials compare."""

    def __init__(
        self, load: Load, scripts: Sequence[Script], requests: int, spec: EngineSpec
    ) -> None:
        """`scripts` hold at least one turn. The file has `requests`, the refused ones included."""
        self._load, self._conversations = load, len(scripts)
        self._mean_turns = requests / len(scripts)
        ends = [list(accumulate(_turn_seconds(s, spec))) for s in scripts if s.turns]
        self._mean_seconds = fmean(each[-1] for each in ends)
        if load.concurrency:
            self.warm_up_requests = ceil(load.concurrency * self._mean_turns)
            self.useful_workers = load.concurrency
            """With this many, each conversation has a worker to itself."""
            self.rate = load.concurrency * self._mean_turns / self._mean_seconds
            """No more requests than this come in a second, even if no worker is busy."""
        else:
            assert load.rate
            offsets = sorted(offset for each in ends for offset in each)
            self.warm_up_requests = ceil(load.rate * offsets[int(_BUILT_UP * len(offsets))])
            mean_open = load.rate / self._mean_turns * self._mean_seconds
            self.useful_workers = ceil(mean_open + 4 * sqrt(mean_open))  # Poisson's spread
            self.rate = load.rate

    def clients(self) -> Iterator[tuple[float, Iterator[Play]]]:
        """Yield each client's start and its conversations. There is no end to them."""
        plays, dice = self._plays(), Random(0)
        if concurrency := self._load.concurrency:
            # Clients that started together would all have their longest prompts together.
            for number in range(concurrency):
                yield self._mean_seconds * number / concurrency, plays
            return
        start_at = 0.0
        while True:
            yield start_at, iter([*islice(plays, 1)])
            start_at += dice.expovariate(self.rate / self._mean_turns)

    def _plays(self) -> Iterator[Play]:
        """Repeats are drawn at random, since a fixed cycle would even out the arrivals."""
        dice, indexes = Random(1), range(self._conversations)
        yield from ((index, 0) for index in dice.sample(indexes, len(indexes)))
        yield from ((dice.choice(indexes), copy) for copy in count(1))


def _turn_seconds(script: Script, spec: EngineSpec) -> Iterator[float]:
    """Yield each turn's length, with its pause, on a worker that has nothing else to do."""
    for turn in script.turns:
        prefill = spec.prefill_seconds(turn.shared_tokens, turn.prompt_tokens)
        decode = (turn.output_tokens - 1) * spec.step_seconds([turn.prompt_tokens])
        served = spec.request_seconds + prefill + decode
        yield max(turn.pause_seconds + served, turn.interval_seconds)
