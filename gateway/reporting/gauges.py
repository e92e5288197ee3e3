"""The state of each worker, read when Prometheus asks, so a departed worker leaves no series."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gateway.reporting.status import worker_status
from gateway.workers.fleet import Fleet

GAUGES = {
    "healthy": "1 if the worker takes requests.",
    "in_flight": "Requests that this gateway has open on the worker.",
    "running": "Requests that the worker says it is running.",
    "waiting": "Requests that the worker says are queued.",
    "kv_utilization": "The share of the KV cache that running requests hold.",
    "indexed_tokens": "Tokens that the worker is believed to have cached.",
    "cache_tokens": "The size of the worker's KV cache.",
}


class WorkerGauges(Collector):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def collect(self) -> Iterator[GaugeMetricFamily]:
        workers = worker_status(self._fleet)
        for name, text in GAUGES.items():
            family = GaugeMetricFamily(f"warmgate_worker_{name}", text, labels=["model", "worker"])
            for worker in workers:
                if worker.get(name) is not None:
                    family.add_metric([worker["model"] or "", worker["url"]], float(worker[name]))
            yield family
