"""All that the running gateway has of this package."""

import asyncio
import time
from collections import defaultdict
from typing import Any

from gateway.config import Config
from gateway.dashboard.pages.render import charts, render
from gateway.diagnostics.findings import Findings
from gateway.diagnostics.observer import Observer, Setup, uncached_counter
from gateway.diagnostics.recording import Recorder
from gateway.diagnostics.timeline import Timeline
from gateway.metrics.series import Metrics
from gateway.models.fleet import Fleet
from gateway.request.prepared import Job
from gateway.request.record import Outcome
from router import Capacity

_ADVICE_REQUESTS = 10_000
_SAMPLE_SECONDS = 1
_MANY_MESSAGES, _PAUSE_SECONDS = 256, 0.003
_BUCKET_SECONDS, _BUCKETS, _POINTS = 2, 900, 150


class Insight:
    def __init__(self, fleet: Fleet, metrics: Metrics) -> None:
        self._fleet = fleet
        self._recorder: Recorder | None = None
        uncached = uncached_counter(metrics)
        self._observers: dict[str, Observer] = defaultdict(
            lambda: Observer(
                uncached, Findings(_ADVICE_REQUESTS), Timeline(_BUCKET_SECONDS, _BUCKETS)
            )
        )

    def configure(self, config: Config) -> None:
        """Raises UsageError, and changes nothing, if the recording cannot be opened."""
        if config.recording != (self._recorder and self._recorder.config):
            recorder = Recorder(config.recording) if config.recording else None
            self.close()
            self._recorder = recorder

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()
        self._recorder = None

    def observe(self, outcome: Outcome, job: Job, now: float) -> None:
        if self._recorder and job.request:
            age_seconds = now - outcome.started_at
            output_tokens = outcome.usage.output_tokens if outcome.usage else None
            self._recorder.record(job.request, job.prefix.scope_hash, age_seconds, output_tokens)
        model = self._fleet.models[outcome.model]
        if model.fitter:
            worker = model.workers.get(outcome.worker or "")
            block_tokens = (worker.scrape.capacity if worker else Capacity()).block_tokens
            setup = Setup(model.config.repairs, block_tokens)
            observer = self._observers[model.name]
            observer.observe(outcome, job, now, setup)
            if job.fitted and len(job.fitted.request["messages"]) > _MANY_MESSAGES:
                # Both read every message, so other streams get a turn in between.
                asyncio.get_running_loop().call_later(_PAUSE_SECONDS, observer.sample, outcome, job)
            else:
                observer.sample(outcome, job)

    async def run(self) -> None:
        while True:
            for name, model in self._fleet.models.items():
                loads = (worker.scrape.load for worker in model.workers.values() if worker.healthy)
                usages = [load.kv_usage for load in loads if load and load.kv_usage is not None]
                self._observers[name].observe_workers(time.monotonic(), usages)
            await asyncio.sleep(_SAMPLE_SECONDS)

    def status(self, model: str) -> dict[str, Any]:
        return self._observers[model].summary(self._fleet.models[model].config)

    def page(self) -> str:
        """Holds no data: its script fetches the view."""
        return render("status.html")

    def view(self, status: dict[str, Any]) -> str:
        timelines = {name: self._observers[name].timeline for name in status["models"]}
        plots = {name: charts(timeline.plot(_POINTS)) for name, timeline in timelines.items()}
        return render("view.html", status=status, plots=plots)
