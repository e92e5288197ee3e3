"""The Prometheus series that requests add to. Every label comes from a worker or the config."""

from collections.abc import Callable
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from budget import Pool, PoolUse
from gateway.request.outcome import RequestOutcome
from gateway.request.prepared import Count
from router import Usage

UTILIZATION_BUCKETS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0, 1.25, 2.0)
SECONDS_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
DRIFT_BUCKETS = (0, 1, 4, 16, 64, 256, 1024)
TOKENS_BUCKETS = (0, 64, 128, *(factor << power for power in range(7, 20) for factor in (2, 3)))


class Metrics:
    """A new series about requests is declared here, and updated in `observe`.

    A series about the present state of a model or worker belongs in `dashboard/gauges.py`.
    """

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter, histogram = self._cached_counter, self._cached_histogram
        self._requests = counter("requests", "Requests, by final status.", "route", "status")
        self._failovers = counter("failovers", "Attempts after a request's first.")
        self._splits = counter("split_requests", "Served requests that had a prefiller.", "result")
        self._bypassed = counter(
            "bypassed_requests", "Requests that workers got without a budget or affinity.", "route"
        )
        self._original = counter("original_tokens", "Prompt tokens as clients sent them.")
        self._prompt = counter("prompt_tokens", "Prompt tokens that workers served.")
        self._output = counter("output_tokens", "Generated tokens.")
        self._lowered = counter("lowered_limits", "Served requests whose output limit was lowered.")
        self._at_limit = counter("replies_at_limit", "Replies that hit their limit.", "limit")
        self._available = counter("available_cached_tokens", "Cache hits on the warmest worker.")
        self._predicted = counter("predicted_cached_tokens", "Cache hits that routing expected.")
        self._cached = counter("cached_tokens", "Cache hits that workers confirmed.")
        self._reported = counter(
            "reported_prompt_tokens", "Prompt tokens of requests whose worker reported its hits."
        )
        self._lookups = counter(
            "prefix_requests", "Requests, by whether any token was cached.", "source", "result"
        )
        self._cut = counter("cut_requests", "Requests that were cut, or would be.", "mode")
        self._cuts = counter("cuts", "Requests that a step cut, or would cut.", "step", "mode")
        self._saved = counter("cut_tokens", "Tokens that a step saved, or would.", "step", "mode")
        self._recalls = counter("recall_requests", "Requests that recall added quotes to.")
        self._recalled = counter("recalled_tokens", "Prompt tokens that recall added.")
        self._deep = counter("trimmed_on_miss", "Requests that trim_on_miss cut deeper.", "cut")
        self._full = counter("pool_at_quota", "Requests that came with a pool at quota.", "pool")
        self._input = histogram("input_tokens", "A forwarded prompt's tokens.", TOKENS_BUCKETS)
        self._pool_tokens = histogram(
            "pool_tokens", "A pool's forwarded tokens.", TOKENS_BUCKETS, "pool"
        )
        self._budget = histogram("budget_utilization", "Prompt over budget.", UTILIZATION_BUCKETS)
        self._pools = histogram(
            "pool_utilization",
            "Tokens over the quota, else the budget.",
            UTILIZATION_BUCKETS,
            "pool",
        )
        self._drift = histogram(
            "count_drift_tokens", "How far an exact count was from the worker's.", DRIFT_BUCKETS
        )
        self._first_token = histogram(
            "first_token_seconds",
            "From a request's arrival until its reply began.",
            SECONDS_BUCKETS,
        )

    def counter(self, name: str, text: str, *labels: str) -> Counter:
        """Register a counter that another package updates. Its first label is the model."""
        return Counter(f"warmgate_{name}", text, ("model", *labels), registry=self.registry)

    def histogram(
        self, name: str, text: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(
            f"warmgate_{name}", text, ("model", *labels), registry=self.registry, buckets=buckets
        )

    def observe(self, outcome: RequestOutcome) -> None:
        model, count, result = outcome.model, outcome.count, outcome.result
        usage = result.usage
        self._requests(model, outcome.route, outcome.status).inc()
        if len(outcome.attempts) > 1:
            self._failovers(model).inc(len(outcome.attempts) - 1)
        if outcome.attempts and outcome.prepared and count is None:
            self._bypassed(model, outcome.route).inc()
        if count is None or result.first_token_at is None:
            return
        self._first_token(model).observe(result.first_token_at - outcome.started_at)
        if outcome.attempts[0].prefill:
            self._splits(model, "ok" if result.is_split else "failed").inc()
        self._observe_budget(model, count, outcome.pools)
        if outcome.prepared and outcome.prepared.deep_cut:
            self._deep(model, "new" if outcome.prepared.follows_eviction else "continued").inc()
        predicted = result.predicted_cached_tokens
        self._available(model).inc(max(predicted, result.best_cached_tokens))
        self._predicted(model).inc(predicted)
        self._lookups(model, "predicted", "hit" if predicted else "miss").inc()
        self._output(model).inc(result.output_tokens)
        is_lowered = outcome.lowered_limit_tokens is not None
        self._lowered(model).inc(is_lowered)
        if outcome.hit_limit:
            self._at_limit(model, "lowered" if is_lowered else "unchanged").inc()
        if usage:
            self._observe_usage(model, count, usage)

    def _observe_budget(self, model: str, count: Count, pools: dict[Pool, PoolUse]) -> None:
        self._original(model).inc(count.original_tokens)
        self._prompt(model).inc(count.prompt_tokens)
        self._input(model).observe(count.prompt_tokens)
        self._budget(model).observe(count.prompt_tokens / count.budget_tokens)
        if count.mode:
            self._cut(model, count.mode).inc(bool(count.cuts))
        if count.recalled_tokens:
            self._recalls(model).inc()
            self._recalled(model).inc(count.recalled_tokens)
        for cut in count.cuts:
            self._cuts(model, cut.step, count.mode).inc()
            self._saved(model, cut.step, count.mode).inc(max(0, cut.saved_tokens))
        for pool, use in pools.items():
            self._pool_tokens(model, pool).observe(use.tokens)
            self._pools(model, pool).observe(use.tokens / (use.quota or count.budget_tokens))
            if use.quota:
                self._full(model, pool).inc(use.original_tokens >= use.quota)

    def _observe_usage(self, model: str, count: Count, usage: Usage) -> None:
        if count.exact:
            self._drift(model).observe(abs(usage.prompt_tokens - count.prompt_tokens))
        if usage.cached_tokens is not None:
            self._reported(model).inc(usage.prompt_tokens)
            self._cached(model).inc(usage.cached_tokens)
            self._lookups(model, "confirmed", "hit" if usage.cached_tokens else "miss").inc()

    # `labels` costs more than the update that follows it. These caches hold one entry a series.
    def _cached_counter(self, name: str, text: str, *labels: str) -> Callable[..., Counter]:
        return cache(self.counter(name, text, *labels).labels)

    def _cached_histogram(
        self, name: str, text: str, buckets: tuple[float, ...], *labels: str
    ) -> Callable[..., Histogram]:
        return cache(self.histogram(name, text, buckets, *labels).labels)
