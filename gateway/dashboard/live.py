"""The dashboard runs the diagnostics and the recording on live traffic."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Any

from prometheus_client import Gauge

from gateway.base.version import VERSION
from gateway.config import Config
from gateway.config.changes import config_hash
from gateway.dashboard.window import HEADLINE_SECONDS, WINDOW_SECONDS, Window
from gateway.diagnostics.advice import Overrides
from gateway.diagnostics.causes.diagnosis import Diagnoser
from gateway.diagnostics.causes.shared import SharedPrompt
from gateway.diagnostics.findings import Findings
from gateway.diagnostics.observer import Observer, uncached_counter
from gateway.diagnostics.recent_requests import RecentRequests
from gateway.diagnostics.recording import Recorder
from gateway.diagnostics.timeline import Timeline
from gateway.metrics.series import Metrics
from gateway.models.registry import Registry
from gateway.request.outcome import CacheMiss, RequestOutcome
from router import Capacity

_ADVICE_REQUESTS = 10_000
_SAMPLE_SECONDS = 1
_BUCKET_SECONDS, _BUCKETS = 2, 900


class Dashboard:
    def __init__(self, registry: Registry, metrics: Metrics) -> None:
        self.requests = RecentRequests()
        self.window = Window()
        self.publish: Callable[[str, SharedPrompt], None] | None = None
        """This gets each model's shared prompts, for the replicas to `learn`."""
        self.config_hash = ""
        self.config_problem: str | None = None
        self._info = Gauge(
            "warmgate_info",
            "The version, and the hash of the config in force.",
            ("version", "config_hash"),
            registry=metrics.registry,
        )
        self._registry = registry
        self._config = Config()
        self._recorder: Recorder | None = None
        self._uncached = uncached_counter(metrics)
        self._observers = _Observers(self._observer)

    def configure(self, config: Config) -> None:
        """Raise UsageError, and change nothing, if the recording cannot be opened."""
        if config.recording != (self._recorder and self._recorder.config):
            recorder = Recorder(config.recording) if config.recording else None
            self.close()
            self._recorder = recorder
        for model, observer in self._observers.items():
            observer.reconfigure(model, self._config, config, time.monotonic())
        self._config, self.config_hash = config, config_hash(config)
        self._info.clear()
        self._info.labels(VERSION, self.config_hash).set(1)

    def note_config_problem(self, problem: str | None) -> None:
        self.config_problem = problem

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()
        self._recorder = None

    def observe(self, outcome: RequestOutcome) -> None:
        self.window.add(outcome)
        self.requests.add(outcome)
        prepared, result = outcome.prepared, outcome.result
        if self._recorder and prepared and prepared.chat:
            request, scope_hash = prepared.chat.original, prepared.prefix.scope_hash
            output_tokens = result.usage.output_tokens if result.usage else None
            age_seconds = outcome.ended_at - outcome.started_at
            self._recorder.record(request, scope_hash, age_seconds, output_tokens)

    def diagnose(self, outcome: RequestOutcome) -> CacheMiss | None:
        if not (model := self._registry.models.get(outcome.model)):
            return None
        worker = model.pool.workers.get(outcome.result.worker)
        block_tokens = (worker.scrape.capacity if worker else Capacity()).block_tokens
        return self._observers[model.name].observe(
            outcome, outcome.ended_at, block_tokens, self._registry.was_lost
        )

    async def sample_workers(self) -> None:
        while True:
            for name, model in self._registry.models.items():
                loads = (w.scrape.load for w in model.pool.workers.values() if w.healthy)
                usages = [load.kv_usage for load in loads if load and load.kv_usage is not None]
                self._observers[name].observe_workers(time.monotonic(), usages)
            await asyncio.sleep(_SAMPLE_SECONDS)

    def learn(self, model: str, prompt: SharedPrompt, now: float) -> None:
        if model in self._registry.models:
            self._observers[model].diagnoser.learn(prompt, now)

    def timeline(self, model: str) -> Timeline:
        return self._observers[model].timeline

    def advice(self, model: str) -> dict[str, Any]:
        config = self._config
        tenants = {name for name, tenant in config.tenants.items() if tenant.context_budget}
        overrides = Overrides(model if model in config.models else None, tenants)
        return self._observers[model].summary(self._registry.models[model].config, overrides)

    def status(self, model: str, window: Window, advice: dict[str, Any]) -> dict[str, Any]:
        """`advice` is by model, and takes the place of this replica's own."""
        now = time.monotonic()
        return {
            **(advice.get(model) or self.advice(model)),
            "last_minute": window.model_summary(model, now, HEADLINE_SECONDS),
            "recent": window.model_summary(model, now, WINDOW_SECONDS),
        }

    def _observer(self, model: str) -> Observer:
        secret, publish = None, None
        if self.publish and (server := self._registry.config.current.shared_state):
            password = server.password.value if server.password else ""
            secret = int.from_bytes(sha256(password.encode()).digest()[:8])
            publish = partial(self.publish, model)
        return Observer(
            self._uncached,
            Findings(_ADVICE_REQUESTS),
            Timeline(_BUCKET_SECONDS, _BUCKETS),
            Diagnoser(secret, publish, sees_all_traffic=False),
        )


class _Observers(dict[str, Observer]):
    def __init__(self, new: Callable[[str], Observer]) -> None:
        self._new = new

    def __missing__(self, model: str) -> Observer:
        return self.setdefault(model, self._new(model))
