"""This module defines a tenant and its token rate limit."""

import hmac
from dataclasses import dataclass, field

from gateway.base.errors import ApiError
from gateway.tenants.allowance import Allowance

UNLISTED = "(unlisted)"


@dataclass(frozen=True, slots=True)
class Tenant:
    """A tenant is a sender of requests, with its own cache salt, priority and rate limit."""

    name: str = ""
    """The name is empty if the gateway has no tenants."""
    label: str = ""
    """Metrics and logs show this. It is `UNLISTED` for a name that the config does not list."""
    priority: int = 1
    allowance: Allowance | None = None
    secret: bytes = field(default=b"", repr=False)

    def salt(self, client_salt: str) -> str:
        """Derives a cache salt. A client's salt can split its tenant's cache, but not leave it."""
        if not self.name:
            return client_salt
        return hmac.digest(self.secret, ascii((self.name, client_salt)).encode(), "sha256").hex()

    def check_rate(self, now: float) -> None:
        if self.allowance and (seconds := self.allowance.wait_seconds(now)):
            limit = self.allowance.tokens_per_minute
            message = f"This tenant has used its limit of {limit} tokens a minute."
            raise ApiError(429, "rate_limit_exceeded", message, retry_after_seconds=seconds)

    def charge(self, prompt_tokens: int, now: float) -> None:
        """Checks the rate again and spends, since other requests were charged during counting."""
        self.check_rate(now)
        self.spend(prompt_tokens, now)

    def spend(self, tokens: int, now: float) -> None:
        if self.allowance:
            self.allowance.spend(tokens, now)
