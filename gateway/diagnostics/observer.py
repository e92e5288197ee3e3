"""An observer diagnoses one model's served requests, for the gateway or for `warmgate replay`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from math import inf
from typing import Any

import prometheus_client

from budget import Pool
from gateway.config import Config, ModelConfig
from gateway.diagnostics.advice import NO_OVERRIDES, Overrides, advise
from gateway.diagnostics.causes.diagnosis import Diagnoser, ServedPrompt
from gateway.diagnostics.causes.holders import WasLost
from gateway.diagnostics.findings import Findings
from gateway.diagnostics.timeline import HIT_RATE, WORKERS_BUSIEST, WORKERS_MEAN, Timeline
from gateway.metrics.series import Metrics
from gateway.request.choice import ModelReason
from gateway.request.outcome import CacheMiss, RequestOutcome

_SHOWN_CHANGES = 10
_OUTAGES = ModelReason.NO_WORKER, ModelReason.WORKER_FAILED
_PROMPT_SETTINGS = {"tokenizer", "chat_template", "chat_template_kwargs", "repairs"}


def uncached_counter(metrics: Metrics) -> prometheus_client.Counter:
    return metrics.counter("uncached_tokens", "Prompt tokens that missed the cache.", "cause")


class Observer:
    def __init__(
        self,
        uncached: prometheus_client.Counter,
        findings: Findings,
        timeline: Timeline,
        diagnoser: Diagnoser | None = None,
    ) -> None:
        self.timeline = timeline
        self._uncached = cache(uncached.labels)
        self._findings = findings
        self.diagnoser = diagnoser or Diagnoser()
        self._findings_since = -inf

    def reconfigure(self, model: str, old: Config, new: Config, now: float) -> None:
        """Advice holds for one config, so it starts afresh when the model's settings change."""
        before, after = old.for_model(model), new.for_model(model)
        changed = {key for key, value in after if value != getattr(before, key)}
        if rewrites := bool(changed & _PROMPT_SETTINGS) or old.budgets(model) != new.budgets(model):
            self.diagnoser.reconfigure(now)
        if rewrites or "routing" in changed:
            self._findings.clear()
            self._findings_since = now

    def observe(
        self,
        outcome: RequestOutcome,
        now: float,
        block_tokens: int,
        was_lost: WasLost | None = None,
    ) -> CacheMiss | None:
        """Diagnose one request. `block_tokens` is the size of its worker's cache blocks."""
        count, chat, result = outcome.count, outcome.chat, outcome.result
        if not outcome.prepared or count is None or result.first_token_at is None:
            return None  # as in the metrics, only served requests count
        usage, pools = result.usage, outcome.pools
        predicted, best = result.predicted_cached_tokens, result.best_cached_tokens
        cached = predicted if not usage or usage.cached_tokens is None else usage.cached_tokens
        cached = max(0, min(cached, count.prompt_tokens))
        sent = ServedPrompt(
            request=chat.repaired.request if chat else None,
            has_moved_lines=bool(chat and chat.repaired.moved_lines),
            follows_eviction=outcome.prepared.follows_eviction,
            follows_outage=outcome.choice.reason in _OUTAGES,
            worker=result.worker,
            recalled_tokens=count.recalled_tokens,
            prefix=outcome.prepared.prefix,
            arrived_at=outcome.started_at,
            original_tokens=count.original_tokens,
            preamble_tokens=pools[Pool.SYSTEM_SCHEMA].tokens if pools else 0,
            uncached_tokens=count.prompt_tokens - cached,
            elsewhere_tokens=best if best > predicted else 0,
            block_tokens=block_tokens,
        )
        diagnosis = self.diagnoser.diagnose(sent, now, was_lost)
        causes = {cause.value: tokens for cause, tokens in diagnosis.causes.items() if tokens}
        for cause, tokens in causes.items():
            self._uncached(outcome.model, cause).inc(tokens)
        if outcome.started_at >= self._findings_since:
            at_reserve = bool(chat and usage and usage.output_tokens >= count.reserve_tokens)
            self._findings.add_reply(count, diagnosis, at_reserve, outcome.tenant.label)
            if chat and self._findings.wants_prompt():
                self._findings.add_prompt(chat.fitted.request, pools, outcome.tenant.label)
        ratios = [(pool, u.tokens, u.quota or count.budget_tokens) for pool, u in pools.items()]
        self.timeline.add(now, [(HIT_RATE, cached, count.prompt_tokens), *ratios])
        return CacheMiss(causes, tuple(change.where for change in diagnosis.changes))

    def observe_workers(self, now: float, kv_usages: Sequence[float]) -> None:
        mean = WORKERS_MEAN, sum(kv_usages), len(kv_usages)
        busiest = WORKERS_BUSIEST, max(kv_usages, default=0), bool(kv_usages)
        self.timeline.add(now, [mean, busiest])

    def summary(self, config: ModelConfig, overrides: Overrides = NO_OVERRIDES) -> dict[str, Any]:
        changes: Counter[tuple[str, str]] = Counter()
        for change, tokens in self._findings.changes.items():
            changes[change.part, change.where] += tokens
        return {
            "prefix_changes": [
                {"part": part, "where": where, "tokens": tokens}
                for (part, where), tokens in changes.most_common(_SHOWN_CHANGES)
            ],
            "advice": list(map(asdict, advise(self._findings, config, overrides))),
        }
