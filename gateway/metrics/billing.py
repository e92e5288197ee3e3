"""Billing settles each request with its tenant's rate limit, and counts each tenant's tokens."""

from functools import partial

from gateway.metrics.series import Metrics
from gateway.request.outcome import CLIENT_LEFT, RequestOutcome
from router import Usage


class Billing:
    def __init__(self, metrics: Metrics) -> None:
        self._requests = metrics.counter("tenant_requests", "Requests.", "tenant", "status")
        self._tokens = metrics.counter("tenant_tokens", "Tokens served.", "tenant", "kind")

    def observe(self, outcome: RequestOutcome) -> None:
        tenant, result, now = outcome.tenant, outcome.result, outcome.ended_at
        if not tenant.name:
            return
        self._requests.labels(outcome.model, tenant.label, outcome.status).inc()
        charged = outcome.prepared.charged_tokens if outcome.prepared else 0
        if result.first_token_at is None and outcome.status != CLIENT_LEFT:
            tenant.spend(-charged, now)
            return
        usage = result.usage or Usage(charged, None, 0)
        tenant.spend(usage.prompt_tokens - charged + result.output_tokens, now)
        tokens = partial(self._tokens.labels, outcome.model, tenant.label)
        tokens("prompt").inc(max(0, usage.prompt_tokens))
        tokens("cached").inc(max(0, usage.cached_tokens or 0))
        tokens("output").inc(result.output_tokens)
