"""A request's tenant is found by its API key or by a trusted proxy's header."""

import time
from collections.abc import Mapping
from hashlib import sha256

from gateway.base.errors import ApiError
from gateway.base.log import log
from gateway.config import Config
from gateway.tenants.tenant import ANONYMOUS, UNLISTED, Tenant, TokenBucket


def given_key(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")


def fingerprint(key: str) -> bytes:
    """Hash an API key, so that the time that a comparison takes reveals nothing about it."""
    return sha256(key.encode(errors="replace")).digest()


def unauthorized(message: str) -> ApiError:
    return ApiError(401, "invalid_api_key", message)


class Authenticator:
    def __init__(self, config: Config) -> None:
        self._by_name: dict[str, Tenant] = {}
        self._warned: list[str] = []
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._header = config.tenant_header
        self._secret = config.salt_secret.value.encode() if config.salt_secret else b""
        self._by_name = {
            name: Tenant(
                name,
                name,
                own.priority,
                self._bucket(name, own.tokens_per_minute),
                self._secret,
                frozenset(config.aliases.get(m, m) for m in own.models) if own.models else None,
            )
            for name, own in config.tenants.items()
        }
        self._by_key = {
            fingerprint(key.value): self._by_name[name]
            for name, tenant in config.tenants.items()
            for key in tenant.keys
        }
        warned, self._warned = self._warned, config.passable_windows()
        for problem in self._warned:
            if problem not in warned:
                log("tenant_warning", level="warning", problem=problem)

    def identify(self, headers: Mapping[str, str]) -> Tenant:
        if not self._by_name and not self._header:
            return ANONYMOUS
        if self._header and (name := headers.get(self._header)):
            return self._by_name.get(name) or Tenant(name, UNLISTED, secret=self._secret)
        if tenant := self._by_key.get(fingerprint(given_key(headers))):
            return tenant
        raise unauthorized("The API key is missing or unknown.")

    def _bucket(self, name: str, tokens_per_minute: int | None) -> TokenBucket | None:
        """Keep a tenant's bucket, with which its open requests will settle."""
        if not tokens_per_minute:
            return None
        bucket = self._by_name.get(name, ANONYMOUS).bucket or TokenBucket(tokens_per_minute)
        bucket.set_limit(tokens_per_minute, time.monotonic())
        return bucket
