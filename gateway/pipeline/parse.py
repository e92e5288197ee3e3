"""The parse phase decodes a request's body and finds its model."""

from collections.abc import Mapping
from dataclasses import dataclass

from gateway.base.errors import invalid
from gateway.models.model import Model
from gateway.models.registry import Registry
from gateway.protocols.fields import with_salted_media
from gateway.request.body import Body, parse_body
from gateway.tenants.tenant import Tenant


@dataclass(frozen=True, slots=True)
class ParsedRequest:
    headers: Mapping[str, str]
    body: Body
    tenant: Tenant
    model: Model
    model_name: str
    """The workers know the model or the LoRA adapter by this name."""


def parse(
    headers: Mapping[str, str], raw: bytes, tenant: Tenant, registry: Registry
) -> ParsedRequest:
    # The JSON parser holds the GIL, so a thread would spare the other streams nothing.
    body = parse_body(raw)
    if body.fields.get("kv_transfer_params") and registry.config.current.has_roles:
        message = "kv_transfer_params is not allowed: the gateway arranges KV transfers itself."
        raise invalid(message, "kv_transfer_params")
    model_name, model = registry.resolve(body.get("model", str))
    return ParsedRequest(headers, with_salted_media(body, tenant), tenant, model, model_name)
