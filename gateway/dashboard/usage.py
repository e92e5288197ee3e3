"""Each tenant's month and quotas, as `/status` and the gauges show them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.request.charge import Charge
from gateway.tenants.auth import Authenticator
from gateway.tenants.quota import month_of, today
from gateway.usage.ledger import Ledger


@dataclass(frozen=True, eq=False)
class UsageView(Collector):
    ledger: Ledger
    tenants: Authenticator

    def status(self) -> dict[str, Any]:
        """The tenants that are nearest to a quota come first, and then those that cost most."""
        month, quotas = month_of(today()), self._quotas()
        charges = dict.fromkeys(quotas, Charge()) | self.ledger.by_tenant(month)

        def urgency(name: str) -> tuple[float, ...]:
            shares = (quota["utilization"] for quota in quotas.get(name, {}).values())
            return max(shares, default=0), charges[name].cost, charges[name].tokens

        tenants = {
            name: {**charges[name].figures(), "quotas": quotas.get(name, {})}
            for name in sorted(charges, key=urgency, reverse=True)
        }
        return {"month": month, "problem": self.ledger.problem, "tenants": tenants}

    def problems(self) -> Iterator[str]:
        if problem := self.ledger.problem:
            yield f"Usage is not being stored, and waits in this replica: {problem}"
        if self.ledger.may_be_evicted:
            yield "Valkey may evict the stored usage. Set its maxmemory-policy to volatile-lru."

    def collect(self) -> Iterator[Metric]:
        text = "0 while usage cannot be stored."
        yield GaugeMetricFamily("warmgate_usage_store_up", text, self.ledger.problem is None)
        text = "The share of a quota that all replicas have used."
        family = GaugeMetricFamily("warmgate_quota_utilization", text, labels=["tenant", "period"])
        for name, quotas in self._quotas().items():
            for period, quota in quotas.items():
                family.add_metric([name, period], quota["utilization"])
        yield family

    def _quotas(self) -> dict[str, dict[str, dict[str, Any]]]:
        return {
            tenant.name: {
                quota.period: {
                    "limit_tokens": quota.limit_tokens,
                    "used_tokens": quota.used_tokens(),
                    "utilization": quota.used_tokens() / quota.limit_tokens,
                }
                for quota in tenant.quotas
            }
            for tenant in self.tenants.listed()
            if tenant.quotas
        }
