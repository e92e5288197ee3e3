"""Watches one model's served requests. The gateway and `warmgate replay` both report here."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import prometheus_client

from budget import Pool
from gateway.config import ModelConfig
from gateway.config.repairs import RepairsConfig
from gateway.diagnostics.advice import advise
from gateway.diagnostics.causes.diagnosis import Diagnoser, Sent
from gateway.diagnostics.findings import Findings
from gateway.diagnostics.timeline import HIT_RATE, WORKERS_BUSIEST, WORKERS_MEAN, Timeline
from gateway.metrics.series import Metrics
from gateway.request.prepared import Job
from gateway.request.record import Outcome
from gateway.request.repairs import without_moving_lines

_SHOWN_CHANGES = 10


def uncached_counter(metrics: Metrics) -> prometheus_client.Counter:
    return metrics.counter("uncached_tokens", "Prompt tokens that missed the cache.", "cause")


@dataclass(slots=True)
class Setup:
    """What was in force for a request."""

    repairs: RepairsConfig
    block_tokens: int


class Observer:
    def __init__(
        self, uncached: prometheus_client.Counter, findings: Findings, timeline: Timeline
    ) -> None:
        self.timeline = timeline
        self._uncached = cache(uncached.labels)
        self._findings = findings
        self._diagnoser = Diagnoser()

    def observe(self, outcome: Outcome, job: Job, now: float, setup: Setup) -> None:
        count, usage, pools = job.count, outcome.usage, outcome.pools
        if count is None or outcome.first_byte_at is None:  # as in the metrics
            return
        predicted, best = outcome.predicted_cached_tokens, outcome.best_cached_tokens
        cached = predicted if not usage or usage.cached_tokens is None else usage.cached_tokens
        cached = max(0, min(cached, count.prompt_tokens))
        request, moved = (
            without_moving_lines(job.request, setup.repairs) if job.request else (None, [])
        )
        sent = Sent(
            request=request,
            has_moved_lines=bool(moved),
            prefix=job.prefix,
            arrived_at=outcome.started_at,
            original_tokens=count.original_tokens,
            preamble_tokens=pools[Pool.SYSTEM_SCHEMA].tokens if pools else 0,
            uncached_tokens=count.prompt_tokens - cached,
            elsewhere_tokens=best if best > predicted else 0,
            block_tokens=setup.block_tokens,
        )
        diagnosis = self._diagnoser.diagnose(sent)
        for cause, tokens in diagnosis.causes.items():
            if tokens:
                self._uncached(outcome.model, cause).inc(tokens)
        at_reserve = bool(job.request and usage and usage.output_tokens >= count.reserve_tokens)
        self._findings.add_reply(count.prompt_tokens, diagnosis, at_reserve=at_reserve)
        ratios = [(pool, u.tokens, u.quota or count.budget_tokens) for pool, u in pools.items()]
        hits = HIT_RATE, cached, count.prompt_tokens
        self.timeline.add(now, [hits, *ratios])

    def sample(self, outcome: Outcome, job: Job) -> None:
        """Reads the parts of some served prompts, for the advice."""
        served = outcome.first_byte_at is not None
        if served and job.fitted and outcome.pools and self._findings.wants_prompt():
            self._findings.add_prompt(job.fitted.request, outcome.pools)

    def observe_workers(self, now: float, kv_usages: Sequence[float]) -> None:
        mean = WORKERS_MEAN, sum(kv_usages), len(kv_usages)
        self.timeline.add(
            now, [mean, (WORKERS_BUSIEST, max(kv_usages, default=0), bool(kv_usages))]
        )

    def summary(self, config: ModelConfig) -> dict[str, Any]:
        changes = self._findings.changes.most_common(_SHOWN_CHANGES)
        return {
            "prefix_changes": [{**asdict(change), "tokens": tokens} for change, tokens in changes],
            "advice": [asdict(advice) for advice in advise(self._findings, config)],
        }
