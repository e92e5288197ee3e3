"""The JSON of `/status`: hit rate beside the use of each budget pool and each worker."""

import time
from dataclasses import asdict
from typing import Any

from gateway.dashboard.live import Insight
from gateway.dashboard.totals import Totals
from gateway.metrics.series import Metrics
from gateway.models.fleet import Fleet


def status(fleet: Fleet, metrics: Metrics, insight: Insight) -> dict[str, Any]:
    totals = Totals(metrics)
    models = {
        name: {
            "ready": model.ready,
            "problem": model.problem,
            "counting": model.counting.status(),
            "window": model.fitter and model.fitter.window,
            "budget": model.fitter and model.fitter.budget,
            "queued_requests": model.admission.queued,
            "policy": model.config.routing.policy,
            **totals.summary(name),
            **insight.status(name),
        }
        for name, model in fleet.models.items()
    }
    return {"ready": fleet.ready, "models": models, "workers": worker_status(fleet)}


def worker_status(fleet: Fleet) -> list[dict[str, Any]]:
    routed = {
        url: asdict(stats)
        for model in fleet.models.values()
        for url, stats in model.router.stats(time.monotonic()).items()
    }
    rows = []
    for url, worker in fleet.workers.items():
        load = worker.scrape.load if worker.healthy else None
        rows.append(
            {
                "url": url,
                "model": worker.card and worker.card.name,
                "healthy": worker.healthy,
                "cordoned": worker.cordoned,
                "problem": worker.problem,
                "running": load and load.running,
                "waiting": load and load.waiting,
                "kv_utilization": load and load.kv_usage,
                **routed.get(url, {}),
            }
        )
    return rows
