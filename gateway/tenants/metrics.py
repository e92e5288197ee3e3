"""The length of each model's queue, read when Prometheus asks."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gateway.workers.fleet import Fleet


class QueueGauge(Collector):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def collect(self) -> Iterator[GaugeMetricFamily]:
        text = "Requests that wait in the gateway for a place."
        family = GaugeMetricFamily("warmgate_queued_requests", text, labels=["model"])
        for name, model in self._fleet.models.items():
            family.add_metric([name], model.admission.queued)
        yield family
