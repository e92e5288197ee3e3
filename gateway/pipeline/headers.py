"""The headers that a worker gets with a client's request."""

from collections.abc import Mapping

from gateway.config import Config
from gateway.tenants.auth import given_key
from gateway.tenants.tenant import Tenant

REQUEST_HEADERS = ("x-request-id", "x-session-id", "traceparent", "tracestate")


def forwarded_headers(given: Mapping[str, str], config: Config) -> dict[str, str]:
    """A tenant's key is for the gateway alone. Without tenants, a client's key is the workers'."""
    headers = {name: given[name] for name in REQUEST_HEADERS if name in given}
    if not config.has_tenants and (key := given_key(given)):
        headers["authorization"] = f"Bearer {key}"
    return {name: value for name, value in headers.items() if value.isascii()}


def priority_header(tenant: Tenant) -> dict[str, str]:
    """Messages has no `priority` field, and vLLM reads this header in its place."""
    return {"x-vllm-priority": str(1 - tenant.priority)} if tenant.priority > 1 else {}
