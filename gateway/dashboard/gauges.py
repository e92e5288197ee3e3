"""The state of the fleet, read when Prometheus asks, so a departed worker leaves no series."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.dashboard.status import worker_status
from gateway.models.fleet import Fleet
from gateway.models.model import Model

# By their keys in `/status`.
WORKER_GAUGES = {
    "healthy": "1 if the worker answers and makes progress.",
    "cordoned": "1 if the worker has been taken out of service.",
    "in_flight": "Requests that this gateway has open on the worker.",
    "running": "Requests that the worker says it is running.",
    "waiting": "Requests that the worker says are queued.",
    "kv_utilization": "The share of the KV cache that running requests hold.",
    "indexed_tokens": "Tokens that the worker is believed to have cached.",
    "cache_tokens": "The size of the worker's KV cache.",
    "seats": "Live conversations that have room booked in the worker's cache.",
    "seated_tokens": "Tokens that those conversations need.",
    "kv_events": "1 if KV events, and not an estimate, say what the worker has cached.",
    "load_age_seconds": "Since the worker's metrics were last read.",
}
WORKER_COUNTERS = {
    "moves": "Conversations that came from another worker.",
    "waits": "Requests that waited for room in the worker's cache.",
    "wait_seconds": "The time that requests waited for room.",
}
MODEL_GAUGES: dict[str, tuple[str, Callable[[Model], int | None]]] = {
    "healthy_workers": (
        "Workers that can take the model's requests.",
        lambda model: 0 if model.problem else sum(w.available for w in model.workers.values()),
    ),
    "queued_requests": (
        "Requests that wait in the gateway for a place.",
        lambda model: model.admission.queued,
    ),
    "budget_tokens": (
        "The tokens that a prompt may take.",
        lambda model: model.fitter.budget if model.fitter else None,
    ),
}


class FleetGauges(Collector):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("warmgate_ready", "1 if any model is served.", self._fleet.ready)
        for name, (text, read) in MODEL_GAUGES.items():
            family = GaugeMetricFamily(f"warmgate_{name}", text, labels=["model"])
            for model in self._fleet.models.values():
                if (value := read(model)) is not None:
                    family.add_metric([model.name], value)
            yield family
        yield from _by_worker(worker_status(self._fleet))


def _by_worker(workers: list[dict[str, Any]]) -> Iterator[Metric]:
    for name, text in (WORKER_GAUGES | WORKER_COUNTERS).items():
        kind = CounterMetricFamily if name in WORKER_COUNTERS else GaugeMetricFamily
        family = kind(f"warmgate_worker_{name}", text, labels=["model", "worker"])
        for worker in workers:
            if worker.get(name) is not None:
                family.add_metric([worker["model"] or "", worker["url"]], float(worker[name]))
        yield family
