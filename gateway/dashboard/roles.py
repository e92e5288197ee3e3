"""The load on each side of a model that has prefill workers, and how much of it is split."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from gateway.dashboard.totals import Totals, ratio
from gateway.models.model import Model
from gateway.models.pool import WorkerPool
from gateway.models.registry import Registry
from gateway.workers.worker import Role

ROLE_GAUGES = {
    "workers": "Workers of the role that can take requests.",
    "in_flight": "Requests that this gateway has open on them.",
    "waiting": "Requests that they say are queued.",
    "prefill_tokens": "Uncached tokens that this gateway is waiting for them to compute.",
    "kv_utilization": "The mean share of their KV caches that requests hold.",
}


def role_gauges(registry: Registry) -> Iterator[Metric]:
    if not registry.config.current.has_roles:
        return
    loads = {
        (model.name, role): _load(pool)
        for model in registry.models.values()
        for role, pool in model.pools.items()
    }
    for name, text in ROLE_GAUGES.items():
        family = GaugeMetricFamily(f"warmgate_role_{name}", text, labels=["model", "role"])
        for labels, load in loads.items():
            family.add_metric(labels, load[name])
        yield family


def split_status(model: Model, totals: Totals) -> dict[str, Any] | None:
    results = totals.by(model.name, "split_requests_total", "result")
    if not results and not model.prefill_pool.workers:
        return None
    served = totals.sum(model.name, "first_token_seconds_count")
    loads = {role: _load(pool) for role, pool in model.pools.items()}
    for name in ("in_flight", "prefill_tokens"):  # each replica counts its own
        for role, value in totals.by(model.name, f"role_{name}", "role").items():
            loads[Role(role)][name] = value
    return {
        "mode": model.config.split,
        "share": ratio(results.get("ok", 0), served),
        "failed_requests": results.get("failed", 0),
        "roles": loads,
    }


def _load(pool: WorkerPool) -> dict[str, float]:
    """Return a value for each of `ROLE_GAUGES`."""
    routed = pool.router.stats().values()
    loads = [w.scrape.load for w in pool.workers.values() if w.healthy and w.scrape.load]
    return {
        "workers": pool.available_count(),
        "in_flight": sum(stats.in_flight for stats in routed),
        "waiting": sum(load.waiting for load in loads),
        "prefill_tokens": sum(stats.prefill_tokens for stats in routed),
        "kv_utilization": fmean([load.kv_usage or 0 for load in loads] or [0]),
    }
