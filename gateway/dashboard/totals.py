"""`/status` and reports sum the Prometheus metrics, so that they always agree."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from gateway.diagnostics.causes.diagnosis import Cause
from gateway.metrics.series import Metrics


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


def samples(metrics: Metrics) -> list[Sample]:
    return [
        Sample(sample.name.removeprefix("warmgate_"), sample.labels, float(sample.value))
        for family in metrics.registry.collect()
        for sample in family.samples
    ]


class Totals:
    """Totals are a snapshot of every metric indexed by model, with other replicas' samples."""

    def __init__(self, metrics: Metrics, others: Iterable[Sample] = ()) -> None:
        self._samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        for sample in (*samples(metrics), *others):
            self._samples[sample.labels.get("model", ""), sample.name].append(sample)

    def of_each(self, name: str, label: str) -> dict[str, float]:
        """Sum a metric over all models, for each value of a label."""
        sums: dict[str, float] = defaultdict(float)
        for (_, found), series in self._samples.items():
            for sample in series if found == name else ():
                sums[sample.labels[label]] += sample.value
        return sums

    def sum(self, model: str, name: str, **labels: str) -> float:
        series = self._samples[model, name]
        return sum(s.value for s in series if labels.items() <= s.labels.items())

    def by(self, model: str, name: str, label: str, **labels: str) -> dict[str, int]:
        sums: dict[str, int] = defaultdict(int)
        for sample in self._samples[model, name]:
            if labels.items() <= sample.labels.items():
                sums[sample.labels[label]] += int(sample.value)
        return dict(sums)

    def mean(self, model: str, histogram: str, **labels: str) -> float | None:
        total = self.sum(model, f"{histogram}_sum", **labels)
        return ratio(total, self.sum(model, f"{histogram}_count", **labels))

    def summary(self, model: str) -> dict[str, Any]:
        saved = self.by(model, "cut_tokens_total", "step")
        return {
            "requests": self.by(model, "requests_total", "status"),
            "original_tokens": int(self.sum(model, "original_tokens_total")),
            "prompt_tokens": int(self.sum(model, "prompt_tokens_total")),
            "cached_tokens": int(self.sum(model, "cached_tokens_total")),
            "hit_rate": self._hit_rate(model),
            "miss_causes": {
                cause.value: int(self.sum(model, "uncached_tokens_total", cause=cause))
                for cause in Cause
            },
            "budget_utilization": self.mean(model, "budget_utilization"),
            "pool_utilization": {
                pool: self.mean(model, "pool_utilization", pool=pool)
                for pool in self.by(model, "pool_utilization_count", "pool")
            },
            "cuts": {
                step: {"requests": requests, "saved_tokens": saved[step]}
                for step, requests in self.by(model, "cuts_total", "step").items()
            },
            "mean_drift_tokens": self.mean(model, "count_drift_tokens"),
            "mean_first_token_seconds": self.mean(model, "first_token_seconds"),
        }

    def _hit_rate(self, model: str) -> dict[str, Any]:
        prompt = self.sum(model, "prompt_tokens_total")
        reported = self.sum(model, "reported_prompt_tokens_total")
        by_tokens = {
            "predicted": ratio(self.sum(model, "predicted_cached_tokens_total"), prompt),
            "confirmed": ratio(self.sum(model, "cached_tokens_total"), reported),
        }
        by_requests = {
            source: ratio(
                self.sum(model, "prefix_requests_total", source=source, result="hit"),
                self.sum(model, "prefix_requests_total", source=source),
            )
            for source in by_tokens
        }
        return {"tokens": by_tokens, "requests": by_requests, "coverage": ratio(reported, prompt)}


def ratio(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None
