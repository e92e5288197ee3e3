"""The sender of a request."""

import hmac
from dataclasses import dataclass, field

from gateway.base.errors import ApiError
from gateway.tenants.allowance import Allowance

UNLISTED = "(unlisted)"


@dataclass(frozen=True, slots=True)
class Tenant:
    name: str = ""
    """Empty where the gateway has no tenants."""
    label: str = ""
    """For metrics and logs: the name if the config lists it, since a header can say anything."""
    priority: int = 1
    allowance: Allowance | None = None
    secret: bytes = field(default=b"", repr=False)

    def salt(self, own: str) -> str:
        """A client's own salt can divide its tenant's cache, but never reach another's."""
        if not self.name:
            return own
        return hmac.digest(self.secret, ascii((self.name, own)).encode(), "sha256").hex()

    def check_rate(self, now: float) -> None:
        if self.allowance and (seconds := self.allowance.wait_seconds(now)):
            limit = self.allowance.tokens_per_minute
            message = f"This tenant has used its limit of {limit} tokens a minute."
            raise ApiError(429, "rate_limit_exceeded", message, retry_after_seconds=seconds)

    def charge(self, prompt_tokens: int, now: float) -> None:
        """Checks again, because other requests were charged while this one was counted."""
        self.check_rate(now)
        self.spend(prompt_tokens, now)

    def spend(self, tokens: int, now: float) -> None:
        if self.allowance:
            self.allowance.spend(tokens, now)
