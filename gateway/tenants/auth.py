"""A caller is known by its key, or by the header in which a trusted proxy names its tenant."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from hashlib import sha256

from gateway.base.errors import ApiError
from gateway.base.log import log
from gateway.config import Config, TenantConfig
from gateway.config.keys import Grant, grants, unreadable_keys
from gateway.tenants.quota import Meter, Quota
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
        self.meters: dict[str, Meter] = defaultdict(Meter)
        self.on_spend: Callable[[str, int], None] = lambda tenant, tokens: None
        self._by_name: dict[str, Tenant] = {}
        self._warned: list[tuple[str, str]] = []
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._header, self._is_open = config.tenant_header, config.is_open
        self._secret = config.salt_secret.value.encode() if config.salt_secret else b""
        self._by_name = {
            name: Tenant(
                name,
                name,
                own.priority,
                self._bucket(name, own.tokens_per_minute),
                self._secret,
                frozenset(config.plain_aliases.get(m, m) for m in own.models)
                if own.models
                else None,
                tuple(_quotas(own, self.meters[name])),
                self.meters[name],
            )
            for name, own in config.tenants.items()
        }
        self._callers = {
            Grant(f"tenants.{name}", key.value): replace(tenant, key_name=key.name or "")
            for name, tenant in self._by_name.items()
            for key in config.tenants[name].keys
        }
        if config.worker_key:
            self._callers[Grant("worker_key", config.worker_key.value)] = ANONYMOUS
        self.buckets = {name: t.bucket for name, t in self._by_name.items() if t.bucket}
        self._configured = grants(config)
        self._accept(self._configured)
        warned, self._warned = self._warned, list(_warnings(config))
        for event, problem in self._warned:
            if (event, problem) not in warned:
                log(event, level="warning", problem=problem)

    def keep_only(self, left: set[Grant]) -> None:
        """Revoke the config's other keys, until the next call or the next config."""
        for grant in self._accepted - left:
            log("key_revoked", level="warning", problem=f"{grant.setting}: a key was removed")
        self._accept(self._configured & left)

    def identify(self, headers: Mapping[str, str]) -> Tenant:
        if self._is_open:
            return ANONYMOUS
        if self._header and (name := headers.get(self._header)):
            return self._by_name.get(name) or Tenant(name, UNLISTED, secret=self._secret)
        if tenant := self._by_key.get(fingerprint(given_key(headers))):
            return tenant
        raise unauthorized("The API key is missing or unknown.")

    def listed(self) -> Iterable[Tenant]:
        return self._by_name.values()

    def is_admin(self, headers: Mapping[str, str]) -> bool:
        return fingerprint(given_key(headers)) in self._admin_keys

    def _accept(self, accepted: set[Grant]) -> None:
        self._accepted = accepted
        self._by_key = {
            fingerprint(g.key): self._callers[g] for g in self._callers.keys() & accepted
        }
        self._admin_keys = {fingerprint(key) for s, key in accepted if s == "admin_key"}

    def _bucket(self, name: str, tokens_per_minute: int | None) -> TokenBucket | None:
        """Keep a tenant's bucket, with which its open requests will settle."""
        if not tokens_per_minute:
            return None
        bucket = self._by_name.get(name, ANONYMOUS).bucket or TokenBucket(tokens_per_minute)
        bucket.set_limit(tokens_per_minute, time.monotonic())
        bucket.on_spend = lambda tokens: self.on_spend(name, tokens)
        return bucket


def _quotas(config: TenantConfig, meter: Meter) -> Iterator[Quota]:
    if config.tokens_per_month:
        yield Quota("month", config.tokens_per_month, meter)
    if config.tokens_per_day:
        yield Quota("day", config.tokens_per_day, meter)


def _warnings(config: Config) -> Iterator[tuple[str, str]]:
    """Yield the log's event and the problem, for each thing that an operator may not intend."""
    yield from (("key_revoked", problem) for problem in unreadable_keys(config))
    yield from (("tenant_warning", problem) for problem in config.passable_windows())
    for name, tenant in config.tenants.items():
        if not tenant.keys and not config.tenant_header:
            yield "tenant_warning", f"The tenant {name} has no keys, so nobody can use it."
