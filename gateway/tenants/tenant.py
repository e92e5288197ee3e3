"""A tenant and its limits on tokens."""

import hmac
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gateway.base.errors import ApiError
from gateway.tenants.quota import Meter, Quota

UNLISTED = "(unlisted)"
_SIGNATURE_CHARACTERS = 32


class TokenBucket:
    """A token bucket holds one minute of a tenant's rate limit.

    It can go into debt, because a reply's length is known only afterwards, and because a prompt
    that is larger than the bucket must get through eventually.
    """

    def __init__(self, tokens_per_minute: int) -> None:
        self.on_spend: Callable[[int], None] | None = None
        self.tokens_per_minute = tokens_per_minute
        self._full_at = -math.inf

    def wait_seconds(self, now: float) -> int:
        """Return the time until the bucket is out of debt, or 0."""
        return math.ceil(max(0, self._full_at - now - 60))

    def remaining_tokens(self, now: float) -> int:
        return max(0, round(self.tokens_per_minute - self.used_tokens(now)))

    def full_in_seconds(self, now: float) -> int:
        return math.ceil(max(0, self._full_at - now))

    def set_limit(self, tokens_per_minute: int, now: float) -> None:
        """Keep the tokens that are left, or the debt, and refill at the new rate."""
        left = self.tokens_per_minute - self.used_tokens(now)
        self.tokens_per_minute = tokens_per_minute
        self._full_at = now + 60 * max(0, 1 - left / tokens_per_minute)

    def used_tokens(self, now: float) -> float:
        return self.tokens_per_minute * max(0, self._full_at - now) / 60

    def spend(self, tokens: int, now: float) -> None:
        """Take tokens for a request of this replica."""
        self.take(tokens, now)
        if self.on_spend:
            self.on_spend(tokens)

    def take(self, tokens: float, now: float) -> None:
        """Take tokens from the bucket. A negative amount gives them back."""
        self._full_at = max(self._full_at, now) + 60 * tokens / self.tokens_per_minute


@dataclass(frozen=True, slots=True)
class Tenant:
    """A tenant is a sender of requests, with its own cache salt, priority and limits."""

    name: str = ""
    """The name is empty if the gateway has no tenants."""
    label: str = ""
    """Metrics and logs show this. It is `UNLISTED` for a name that the config does not list."""
    priority: int = 1
    bucket: TokenBucket | None = None
    secret: bytes = field(default=b"", repr=False)
    models: frozenset[str] | None = None
    """It may use only the models that the workers know by these names, or with None any."""
    quotas: tuple[Quota, ...] = ()
    """The longest period is first, so that a refusal names the time when the tenant can go on."""
    meter: Meter = field(default_factory=Meter, compare=False)
    key_name: str = ""
    """This is the name of the key that the request showed, if that has one."""

    def log_fields(self) -> dict[str, Any]:
        named = {"tenant": self.label, "key": self.key_name}
        return {field_name: name for field_name, name in named.items() if name}

    def salt(self, client_salt: str) -> str:
        """Derive a cache salt. A client's salt can split its tenant's cache, but not leave it."""
        if not self.name:
            return client_salt
        return hmac.digest(self.secret, ascii((self.name, client_salt)).encode(), "sha256").hex()

    def may_use(self, model_name: str) -> bool:
        return self.models is None or model_name in self.models

    def check_limits(self, now: float) -> None:
        for quota in self.quotas:
            quota.check()
        if self.bucket and (seconds := self.bucket.wait_seconds(now)):
            limit = self.bucket.tokens_per_minute
            message = f"This tenant has used its limit of {limit} tokens a minute."
            raise ApiError(429, "rate_limit_exceeded", message, retry_after_seconds=seconds)

    def spend(self, tokens: int, now: float) -> None:
        if self.bucket:
            self.bucket.spend(tokens, now)

    def new_response_id(self) -> str:
        """The id is signed, so that any replica can tell whose a stored response is."""
        return self._signed(f"resp_{secrets.token_hex(8)}")

    def may_access(self, response_id: str) -> bool:
        stem = response_id[:-_SIGNATURE_CHARACTERS]
        return not self.name or hmac.compare_digest(response_id, self._signed(stem))

    def _signed(self, stem: str) -> str:
        return stem + self.salt(stem)[:_SIGNATURE_CHARACTERS]


ANONYMOUS = Tenant()
