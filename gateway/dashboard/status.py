"""The JSON of `/status`: hit rate beside the use of each budget pool and each worker."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from gateway.dashboard.roles import split_status
from gateway.dashboard.sides import alias_status
from gateway.dashboard.totals import Totals
from gateway.models.odd_workers import differences
from gateway.models.registry import Registry

_OWN_TO_EACH_REPLICA = {
    "in_flight": "worker_in_flight",
    "prefill_tokens": "worker_prefill_tokens",
    "moves": "worker_moves_total",
    "waits": "worker_waits_total",
    "wait_seconds": "worker_wait_seconds_total",
}


def status(
    registry: Registry, totals: Totals, recent: Callable[[str], dict[str, Any]]
) -> dict[str, Any]:
    models = {
        name: {
            "ready": model.ready,
            "problem": model.prompts.problem,
            "counting": model.prompts.counting.status(),
            "window": model.prompts.fitter and model.prompts.fitter.window,
            "budget": model.prompts.fitter and model.prompts.fitter.budget,
            "queued_requests": int(totals.sum(name, "queued_requests")),
            "policy": model.config.routing.policy,
            "split": split_status(model, totals),
            **totals.summary(name),
            **recent(name),
        }
        for name, model in registry.models.items()
    }
    workers = worker_status(registry)
    for key, metric in _OWN_TO_EACH_REPLICA.items():
        sums = totals.of_each(metric, "worker")
        for row in (row for row in workers if key in row):
            row[key] = type(row[key])(sums[row["url"]])
    return {
        "ready": registry.ready,
        "models": models,
        "weighted_aliases": alias_status(registry.config.current, totals),
        "workers": workers,
    }


def worker_status(registry: Registry) -> list[dict[str, Any]]:
    routed = {
        url: asdict(stats)
        for model in registry.models.values()
        for pool in model.pools.values()
        for url, stats in pool.router.stats(time.monotonic()).items()
    }
    odd = {
        url: how
        for model in registry.models.values()
        for url, how in differences(model.workers.values()).items()
    }
    rows = []
    for url, worker in registry.workers.items():
        load = worker.scrape.load if worker.healthy else None
        rows.append(
            {
                "url": url,
                "model": worker.card and worker.card.name,
                "role": worker.role,
                "version": worker.version.text,
                "lacks": worker.version.lacks if worker.card else [],
                "healthy": worker.healthy,
                "cordoned": worker.cordoned,
                "problem": worker.problem,
                "difference": odd.get(url),
                "running": load and load.running,
                "waiting": load and load.waiting,
                "kv_utilization": load and load.kv_usage,
                **routed.get(url, {}),
            }
        )
    return rows
