"""The gauges of models and workers. They are read at each scrape, so no stale series remains."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.base.log_writer import dropped_log_lines
from gateway.dashboard.roles import role_gauges
from gateway.dashboard.service_view import Peers
from gateway.dashboard.status import worker_status
from gateway.models.model import Model
from gateway.models.registry import Registry

# Each of these is named after its key in `worker_status`, which supplies the value.
WORKER_GAUGES = {
    "healthy": "1 if the worker answers and makes progress.",
    "cordoned": "1 if the worker has been taken out of service.",
    "in_flight": "Requests that this gateway has open on the worker.",
    "prefill_tokens": "Uncached tokens that this gateway is waiting for it to compute.",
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
        lambda model: 0 if model.prompts.problem else model.pool.available_count(),
    ),
    "queued_requests": (
        "Requests that wait in the gateway for a concurrency slot.",
        lambda model: model.pool.admission.queued,
    ),
    "budget_tokens": (
        "The tokens that a prompt may take.",
        lambda model: model.prompts.fitter.budget if model.prompts.fitter else None,
    ),
}


class StateGauges(Collector):
    def __init__(self, registry: Registry, peers: Peers | None) -> None:
        self._registry, self._peers = registry, peers

    def collect(self) -> Iterator[Metric]:
        text = "Log lines that stderr did not take."
        yield CounterMetricFamily("warmgate_dropped_log_lines", text, dropped_log_lines())
        yield GaugeMetricFamily("warmgate_ready", "1 if any model is served.", self._registry.ready)
        is_down = bool(self._peers and self._peers.problem)
        text = "1 while the store of shared state cannot be reached."
        yield GaugeMetricFamily("warmgate_shared_state_down", text, is_down)
        replicas = 1 + len(self._peers.peer_names if self._peers else ())
        yield GaugeMetricFamily("warmgate_replicas", "Replicas that this one knows of.", replicas)
        for name, (text, read) in MODEL_GAUGES.items():
            family = GaugeMetricFamily(f"warmgate_{name}", text, labels=["model"])
            for model in self._registry.models.values():
                if (value := read(model)) is not None:
                    family.add_metric([model.name], value)
            yield family
        yield from role_gauges(self._registry)
        workers = worker_status(self._registry)
        for name, text in (WORKER_GAUGES | WORKER_COUNTERS).items():
            kind = CounterMetricFamily if name in WORKER_COUNTERS else GaugeMetricFamily
            series = kind(f"warmgate_worker_{name}", text, labels=["model", "worker"])
            for worker in workers:
                if worker.get(name) is not None:
                    series.add_metric([worker["model"] or "", worker["url"]], float(worker[name]))
            yield series
