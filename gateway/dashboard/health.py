"""The verdict on the gateway's health, with each problem that led to it, the worst first."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from gateway.dashboard.live import Dashboard
from gateway.dashboard.totals import Totals
from gateway.dashboard.usage import UsageView
from gateway.models.fallback_names import unknown_fallbacks
from gateway.models.odd_workers import differences
from gateway.models.registry import Registry
from gateway.summaries.breaker import CircuitBreaker


class State(IntEnum):
    HEALTHY = 0
    DEGRADED = 1
    FAILING = 2
    STOPPING = 3
    DOWN = 4


# For each count of the last minute: what happened, and the shares that are degraded and failing.
_SHARES = {
    "failed": ("failed", 0.001, 0.05),
    "refused": ("were refused", 0.01, 0.25),
    "abandoned": ("lost their client before the reply began", 0.1, 0.5),
    "retried": ("needed a second attempt", 0.01, float("inf")),
    "fell_back": ("went to a fallback", 0, float("inf")),
}
_Problem = tuple[State, str]


def health(
    registry: Registry, totals: Totals, minute: dict[str, Any], others: list[str], *, draining: bool
) -> dict[str, Any]:
    """Return the verdict of `/status`. The `others` are problems that degrade the gateway."""
    problems = [
        *_readiness(registry),
        *_traffic(minute),
        *_queues(registry, totals),
        *_setup(registry),
    ]
    if draining:
        problems.append((State.STOPPING, "The gateway is stopping, and lets open requests finish."))
    problems += [(State.DEGRADED, text) for text in others]
    problems.sort(key=lambda problem: -problem[0])
    state = problems[0][0] if problems else State.HEALTHY
    return {"state": state.name.lower(), "problems": [text for _, text in problems]}


def own_problems(dashboard: Dashboard, usage: UsageView, store: CircuitBreaker) -> list[str]:
    """Return the problems that one replica can have alone."""
    problems = []
    if refusal := dashboard.config_problem:
        problems.append(f"An edit of the config was refused, so the old one holds: {refusal}")
    if store.problem:
        problems.append(f"The latest call to the summary store failed: {store.problem}")
    return [*problems, *usage.problems()]


def _readiness(registry: Registry) -> Iterator[_Problem]:
    workers, unserved = registry.workers.values(), {}
    for name, model in registry.models.items():
        if model.prompts.problem:
            unserved[name] = model.prompts.problem
        elif not model.pool.available_count():
            unserved[name] = "every worker is down, asleep or cordoned"
    is_down = len(unserved) == len(registry.models)
    for name, why in unserved.items():
        text = f"{name} cannot be served: {why}."
        if fallback := next(
            filter(registry.is_live, registry.config.current.fallbacks(name)), None
        ):
            yield State.DEGRADED, f"{text} Its requests go to {fallback}."
        else:
            yield State.DOWN if is_down else State.FAILING, text
    if not registry.models:
        yield State.DOWN, "No worker has answered yet." if workers else "No worker is known yet."
    elif down := sum(not worker.healthy for worker in workers):
        verb = "is" if down == 1 else "are"
        yield State.DEGRADED, f"{down} of {len(workers)} workers {verb} down."


def _traffic(recent: dict[str, Any]) -> Iterator[_Problem]:
    requests = recent["requests"]
    for key, (what, degraded, failing) in _SHARES.items():
        if recent[key] and (share := recent[key] / requests) >= degraded:
            text = f"{recent[key]:,} of {requests:,} requests {what} in the last minute."
            yield State.FAILING if share >= failing else State.DEGRADED, text


def _setup(registry: Registry) -> Iterator[_Problem]:
    for name, model in registry.models.items():
        for url, how in differences(model.workers.values()).items():
            yield State.DEGRADED, f"{url} differs from the other workers of {name}: it has {how}."
    if registry.models:
        for problem in unknown_fallbacks(registry.config.current, registry.names):
            yield State.DEGRADED, problem


def _queues(registry: Registry, totals: Totals) -> Iterator[_Problem]:
    for name in registry.models:
        if queued := int(totals.sum(name, "queued_requests")):
            waiting = "1 request waits" if queued == 1 else f"{queued:,} requests wait"
            yield State.DEGRADED, f"{waiting} in the gateway's own queue for {name}."
