"""Chat completions for the gateway's own use, such as writing a summary."""

import time
from collections.abc import Mapping
from typing import Any

import msgspec

from gateway.models.registry import Registry
from gateway.models.sides import heaviest_side
from gateway.protocols.chat import CHAT
from gateway.request.prepared import NO_PREFIX
from gateway.tenants.tenant import Tenant
from gateway.usage.billing import Billing
from gateway.workers.connections import Connections
from gateway.workers.version import SALTS_GENERATION

TIMEOUT_SECONDS = 600


async def complete(
    registry: Registry,
    connections: Connections,
    billing: Billing,
    tenant: Tenant,
    body: Mapping[str, Any],
) -> bytes:
    """Ask the least loaded worker, at the tenant's cost.

    This raises ApiError, NoWorkerError, aiohttp.ClientError or TimeoutError.
    """
    name = registry.resolve_name(body["model"])
    if sides := registry.config.current.weighted_aliases.get(name):
        name = heaviest_side(sides)
    model = registry.model(name)
    exclude = model.pool.workers_without(name, SALTS_GENERATION if "cache_salt" in body else (0, 0))
    lease = model.pool.router.route(NO_PREFIX, time.monotonic(), exclude)
    try:
        raw = msgspec.json.encode({**body, "model": name})
        reply = await connections.post(f"{lease.worker}/v1/chat/completions", raw, TIMEOUT_SECONDS)
    finally:
        lease.release(time.monotonic())
    if usage := CHAT.parse_event(reply).usage:
        billing.charge_own_request(tenant, model.name, model.config.prices, usage)
    return reply
