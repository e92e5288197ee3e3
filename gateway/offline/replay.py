"""A replay runs traffic through the real fitter, router and metrics, in simulated time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, starmap
from typing import Any

from gateway import simulator
from gateway.dashboard.totals import Totals, ratio
from gateway.diagnostics.findings import Findings
from gateway.diagnostics.observer import Observer, uncached_counter
from gateway.diagnostics.timeline import Plot, Timeline
from gateway.metrics.series import Metrics
from gateway.offline.preparation import Preparation
from gateway.offline.setups import Setup
from gateway.offline.traffic import Traffic
from gateway.protocols.chat import CHAT
from gateway.request.outcome import RelayResult, RequestOutcome
from gateway.request.prepared import PreparedRequest
from router import Usage

_BUCKET_SECONDS, _POINTS = 1, 60
_MODEL = "replay"


@dataclass(frozen=True)
class Run:
    setup: Setup
    summary: dict[str, Any]
    plot: Plot


class Replay:
    def __init__(
        self, setup: Setup, preparation: Preparation, spec: simulator.EngineSpec, workers: int
    ) -> None:
        self._setup, self._preparation = setup, preparation
        self._engines = [simulator.SimulatedEngine(spec) for _ in range(workers)]
        self._block_tokens = spec.block_tokens
        self._metrics = Metrics()
        timeline = Timeline(_BUCKET_SECONDS)
        self._observer = Observer(uncached_counter(self._metrics), Findings(), timeline)

    def run(self, traffic: Traffic, concurrency: int) -> Run:
        clients = self._clients(traffic, concurrency)
        for served in simulator.play(clients, self._engines, self._setup.config.routing):
            self._account(served)
        return Run(self._setup, self._summary(), self._observer.timeline.plot(_POINTS))

    def _clients(self, traffic: Traffic, concurrency: int) -> Iterator[simulator.Client]:
        """Recorded conversations keep their times. The others are shared among a few clients."""
        turns_of = self._preparation.turns
        untimed = enumerate(turns for turns in traffic.conversations if turns[0].time is None)
        for _ in range(concurrency):
            yield simulator.Client(chain.from_iterable(starmap(turns_of, untimed)))
        timed = [(t[0].time, t) for t in traffic.conversations if t[0].time is not None]
        timed.sort(key=lambda pair: pair[0])
        for time, turns in timed:
            yield simulator.Client(turns_of(0, turns), start_at=time - timed[0][0])

    def _account(self, served: simulator.Served) -> None:
        prepared: PreparedRequest = served.turn.tag
        result = RelayResult(
            predicted_cached_tokens=served.lease.predicted_cached_tokens,
            best_cached_tokens=served.lease.best_cached_tokens,
            first_token_at=served.first_token_at,
            usage=Usage(prepared.prefix.tokens, served.cached_tokens, served.turn.output_tokens),
        )
        outcome = RequestOutcome(
            route=CHAT.path,
            started_at=served.arrived_at,
            ended_at=served.done_at,
            status=200,
            model=_MODEL,
            prepared=prepared,
            attempts=(result,),
        )
        self._metrics.observe(outcome)
        self._observer.observe(outcome, served.sent_at, self._block_tokens)
        usages = [engine.load(served.sent_at).kv_usage or 0 for engine in self._engines]
        self._observer.observe_workers(served.sent_at, usages)

    def _summary(self) -> dict[str, Any]:
        totals = Totals(self._metrics).summary(_MODEL)
        served = sum(totals["requests"].values())
        shared = ("original_tokens", "prompt_tokens", "cached_tokens", "miss_causes", "cuts")
        means = ("budget_utilization", "pool_utilization", "mean_first_token_seconds")
        return {
            **self._preparation.summary(),
            "policy": self._setup.config.routing.policy,
            "hit_rate": totals["hit_rate"]["tokens"]["confirmed"],
            "mean_prefill_tokens": ratio(totals["prompt_tokens"] - totals["cached_tokens"], served),
            **{key: totals[key] for key in (*shared, *means)},
            **self._observer.summary(self._setup.config),
        }
