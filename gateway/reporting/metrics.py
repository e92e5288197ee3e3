"""The Prometheus series that requests add to. Every label comes from a worker or the config."""

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from gateway.reporting.outcome import Count, Outcome, Usage

UTILIZATION = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0, 1.25, 2.0)
SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
DRIFT = (0, 1, 4, 16, 64, 256, 1024)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        counter, histogram = self.counter, self.histogram
        self._requests = counter("requests", "Requests, by final status.", "route", "status")
        self._failovers = counter("failovers", "Attempts after a request's first.")
        self._original = counter("original_tokens", "Prompt tokens as clients sent them.")
        self._prompt = counter("prompt_tokens", "Prompt tokens that workers served.")
        self._output = counter("output_tokens", "Generated tokens.")
        self._predicted = counter("predicted_cached_tokens", "Cache hits that routing expected.")
        self._cached = counter("cached_tokens", "Cache hits that workers confirmed.")
        self._reported = counter(
            "reported_prompt_tokens", "Prompt tokens of requests whose worker reported its hits."
        )
        self._lookups = counter(
            "prefix_requests", "Requests, by whether any token was cached.", "source", "result"
        )
        self._cuts = counter("cuts", "Requests that a step cut, or would cut.", "step", "mode")
        self._saved = counter("cut_tokens", "Tokens that a step saved, or would.", "step", "mode")
        self._budget = histogram("budget_utilization", "Prompt over budget.", UTILIZATION)
        self._pools = histogram(
            "pool_utilization",
            "Tokens over the quota, else the budget.",
            UTILIZATION,
            "pool",
        )
        self._drift = histogram(
            "count_drift_tokens", "How far an exact count was from the worker's.", DRIFT
        )
        self._first_byte = histogram(
            "first_token_seconds", "From a request's arrival until its reply began.", SECONDS
        )

    def record(self, outcome: Outcome) -> None:
        model = outcome.model
        self._requests.labels(model, outcome.route, outcome.status).inc()
        if outcome.attempts > 1:
            self._failovers.labels(model).inc(outcome.attempts - 1)
        if outcome.count is None or outcome.first_byte_at is None:
            return
        self._first_byte.labels(model).observe(outcome.first_byte_at - outcome.started_at)
        self._record_budget(outcome, outcome.count)
        self._predicted.labels(model).inc(outcome.predicted_cached_tokens)
        self._lookups.labels(model, "predicted", _result(outcome.predicted_cached_tokens)).inc()
        if outcome.usage:
            self._record_usage(model, outcome.count, outcome.usage)

    def _record_budget(self, outcome: Outcome, count: Count) -> None:
        model = outcome.model
        self._original.labels(model).inc(count.original_tokens)
        self._prompt.labels(model).inc(count.prompt_tokens)
        self._budget.labels(model).observe(count.prompt_tokens / count.budget_tokens)
        for pool, use in outcome.pools.items():
            self._pools.labels(model, pool).observe(use.tokens / (use.quota or count.budget_tokens))
        for cut in count.cuts:
            self._cuts.labels(model, cut.step, count.mode).inc()
            self._saved.labels(model, cut.step, count.mode).inc(max(0, cut.saved_tokens))

    def _record_usage(self, model: str, count: Count, usage: Usage) -> None:
        self._output.labels(model).inc(usage.output_tokens)
        if count.exact:
            self._drift.labels(model).observe(abs(usage.prompt_tokens - count.prompt_tokens))
        if usage.cached_tokens is not None:
            self._reported.labels(model).inc(usage.prompt_tokens)
            self._cached.labels(model).inc(usage.cached_tokens)
            self._lookups.labels(model, "confirmed", _result(usage.cached_tokens)).inc()

    def counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"warmgate_{name}", text, ("model", *labels), registry=self.registry)

    def histogram(
        self, name: str, text: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(
            f"warmgate_{name}", text, ("model", *labels), registry=self.registry, buckets=buckets
        )


def _result(cached_tokens: int) -> str:
    return "hit" if cached_tokens else "miss"
