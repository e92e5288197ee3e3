"""The last phase of every request, however it ended: its metrics and its log line."""

from dataclasses import replace
from typing import Any

from gateway.base.log import log
from gateway.metrics.series import Metrics
from gateway.request.record import CLIENT_LEFT, Outcome
from gateway.tenants.tenant import Tenant
from router import Usage


class Accounts:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._requests = metrics.counter("tenant_requests", "Requests.", "tenant", "status")
        self._bypassed = metrics.counter(
            "bypassed_requests", "Requests that workers got without a budget or affinity.", "route"
        )
        self._tokens = metrics.counter("tenant_tokens", "Tokens served.", "tenant", "kind")

    def settle(self, outcome: Outcome, tenant: Tenant, now: float) -> None:
        self._metrics.record(outcome)
        if outcome.attempts and outcome.count is None:
            self._bypassed.labels(outcome.model, outcome.route).inc()
        if tenant.name:
            outcome.tenant = tenant.label
            self._bill(outcome, tenant, now)
        _log(outcome, now)

    def _bill(self, outcome: Outcome, tenant: Tenant, now: float) -> None:
        self._requests.labels(outcome.model, tenant.label, outcome.status).inc()
        charged = outcome.count.prompt_tokens if outcome.count else 0
        if outcome.first_byte_at is None and outcome.status != CLIENT_LEFT:
            tenant.spend(-charged, now)
            return
        # A client that leaves mid-stream gets no final usage. Its events stand for its tokens.
        usage = outcome.usage or Usage(charged, None, outcome.events)
        if outcome.status == CLIENT_LEFT:
            usage = replace(usage, output_tokens=max(usage.output_tokens, outcome.events))
        tenant.spend(usage.prompt_tokens - charged + usage.output_tokens, now)
        tokens = {
            "prompt": usage.prompt_tokens,
            "cached": usage.cached_tokens or 0,
            "output": usage.output_tokens,
        }
        for kind, amount in tokens.items():
            self._tokens.labels(outcome.model, tenant.label, kind).inc(max(0, amount))


def _log(outcome: Outcome, now: float) -> None:
    fields: dict[str, Any] = {
        "route": outcome.route,
        "model": outcome.model,
        "status": outcome.status,
        "error_code": outcome.error,
        "worker": outcome.worker,
        "attempts": outcome.attempts,
        "seconds": round(now - outcome.started_at, 4),
    }
    if outcome.tenant:
        fields["tenant"] = outcome.tenant
    if outcome.first_byte_at is not None:
        fields["first_token_seconds"] = round(outcome.first_byte_at - outcome.started_at, 4)
    if count := outcome.count:
        fields |= {
            "original_tokens": count.original_tokens,
            "prompt_tokens": count.prompt_tokens,
            "budget_tokens": count.budget_tokens,
            "pools": {pool: use.tokens for pool, use in outcome.pools.items()},
            "cuts": {cut.step: cut.saved_tokens for cut in count.cuts},
            "predicted_cached_tokens": outcome.predicted_cached_tokens,
        }
    if count and (usage := outcome.usage):
        fields |= {
            "cached_tokens": usage.cached_tokens,
            "output_tokens": usage.output_tokens,
            "drift_tokens": usage.prompt_tokens - count.prompt_tokens,
        }
    log("request", **fields)
