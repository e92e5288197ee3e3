"""An odd worker differs from the other workers of its model, in its window or its template."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Collection

from gateway.models.counting.parity import check_parity
from gateway.models.registry import Registry
from gateway.workers.connections import Connections
from gateway.workers.worker import Worker

CHECKS_PER_COMPARISON = 60
"""While templates seem to differ they are compared again, since one may print the date."""


def differences(workers: Collection[Worker]) -> dict[str, str]:
    """Say how each odd worker of one model differs, by its URL."""
    windows = {w.url: w.card.window for w in workers if w.card and w.card.window}
    counts = Counter(windows.values())
    usual = max(counts, key=lambda window: (counts[window], window), default=0)
    found = {w.url: "another chat template or tokenizer" for w in workers if w.has_odd_template}
    for url, window in windows.items():
        if window != usual:
            found[url] = f"a window of {window:,} tokens, not {usual:,}"
    return found


async def compare_templates(registry: Registry) -> None:
    """Compare each model's workers, whenever one of them has come, gone or restarted."""
    compared: dict[str, object] = {}
    for check in itertools.count():
        await asyncio.sleep(registry.config.current.health_check_seconds)
        before, compared = compared, {}
        for name, model in list(registry.models.items()):
            workers = [worker for worker in model.workers.values() if worker.healthy]
            compared[name] = [(worker.url, worker.lost_at) for worker in workers]
            is_due = check % CHECKS_PER_COMPARISON == 0 and any(w.has_odd_template for w in workers)
            if is_due or compared[name] != before.get(name):
                odd = await _odd_templates(workers, registry.resources.connections)
                for worker in model.workers.values():
                    worker.has_odd_template = worker in odd


async def _odd_templates(workers: list[Worker], connections: Connections) -> list[Worker]:
    """Return the workers that render the probes unlike most. In a tie the first listed wins."""
    if len(workers) < 2:
        return []
    asked = await asyncio.gather(*(check_parity(None, connections, w.url) for w in workers))
    answers = {w: p.worker_ids for w, p in zip(workers, asked, strict=True) if any(p.worker_ids)}
    # An older vLLM refuses some probes, which says nothing about its template.
    shared = [all(probe) for probe in zip(*answers.values(), strict=True)]
    rendered = {worker: tuple(itertools.compress(ids, shared)) for worker, ids in answers.items()}
    counts = Counter(rendered.values())
    usual = max(counts, key=counts.__getitem__, default=None)
    return [worker for worker, ids in rendered.items() if ids != usual]
