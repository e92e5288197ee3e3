"""A request is charged in advance, so that a tenant cannot pass its limits with many at once."""

from dataclasses import dataclass

from gateway.tenants.tenant import Tenant


@dataclass(slots=True)
class Advance:
    """An advance is the tokens that one open request holds of its tenant's rate and quotas."""

    tenant: Tenant
    tokens: int = 0

    def resize(self, tokens: int, now: float) -> None:
        self.tenant.spend(tokens - self.tokens, now)
        self.tenant.meter.open_tokens += tokens - self.tokens
        self.tokens = tokens

    def settle(self, used_tokens: int, now: float) -> None:
        """Leave the rate charged with what was used. The quotas get that from the ledger."""
        self.resize(used_tokens, now)
        self.tenant.meter.open_tokens -= used_tokens
        self.tokens = 0
