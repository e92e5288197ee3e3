"""Billing adds each charge to the metrics of cost and of tenants, and to the ledger."""

import time
from collections.abc import Callable
from functools import cache

from gateway.base.log import log
from gateway.config import Prices
from gateway.metrics.series import Metrics
from gateway.request.charge import PRICED_TOKENS, Charge, charge_for, charge_of
from gateway.request.outcome import RequestOutcome
from gateway.tenants.tenant import Tenant
from router import Usage


class Billing:
    def __init__(self, metrics: Metrics, record: Callable[[Tenant, str, Charge], None]) -> None:
        self._record = record
        counter = metrics.counter
        self._requests = cache(counter("tenant_requests", "Requests.", "tenant", "status").labels)
        self._tokens = cache(counter("tenant_tokens", "Tokens served.", "tenant", "kind").labels)
        self._tenant_cost = cache(counter("tenant_cost", "What they cost.", "tenant").labels)
        self._cost = cache(counter("cost", "What tokens cost at the set prices.", "kind").labels)
        self._savings = cache(counter("savings", "Cost that was avoided.", "source").labels)

    def observe(self, outcome: RequestOutcome) -> None:
        if outcome.tenant.name:
            self._requests(outcome.model, outcome.tenant.label, outcome.status).inc()
        if charge := charge_of(outcome):
            self._add(outcome.tenant, outcome.model, outcome.prices or Prices(), charge)

    def charge_own_request(self, tenant: Tenant, model: str, prices: Prices, usage: Usage) -> None:
        """Charge the tokens of a request that the gateway made for a tenant, such as a summary."""
        charge = charge_for(usage, prices, requests=0)
        tenant.spend(charge.tokens, time.monotonic())
        self._add(tenant, model, prices, charge)
        log("own_request", model=model, **tenant.log_fields(), charge=charge.figures())

    def _add(self, tenant: Tenant, model: str, prices: Prices, charge: Charge) -> None:
        if tenant.name:
            self._record(tenant, model, charge)
            self._tokens(model, tenant.label, "prompt").inc(charge.prompt_tokens)
            self._tokens(model, tenant.label, "cached").inc(charge.cached_tokens)
            self._tokens(model, tenant.label, "output").inc(charge.output_tokens)
        if not prices.model_fields_set:
            return
        if tenant.name:
            self._tenant_cost(model, tenant.label).inc(charge.cost)
        for kind, cost in (
            ("input", (charge.prompt_tokens - charge.cached_tokens) * prices.input),
            ("cached_input", charge.cached_tokens * prices.cached_input),
            ("output", charge.output_tokens * prices.output),
        ):
            self._cost(model, kind).inc(cost / PRICED_TOKENS)
        self._savings(model, "cache").inc(charge.cache_savings)
        self._savings(model, "cuts").inc(charge.cut_savings)
