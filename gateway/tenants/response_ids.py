"""Signed ids for stored responses, by which any replica can tell whose a response is."""

import hmac
import secrets

from gateway.tenants.tenant import Tenant

_SIGNATURE_CHARACTERS = 32


def new_response_id(tenant: Tenant) -> str:
    return _signed(f"resp_{secrets.token_hex(8)}", tenant)


def may_access(tenant: Tenant, response_id: str) -> bool:
    stem = response_id[:-_SIGNATURE_CHARACTERS]
    return not tenant.name or hmac.compare_digest(response_id, _signed(stem, tenant))


def _signed(stem: str, tenant: Tenant) -> str:
    return stem + tenant.salt(stem)[:_SIGNATURE_CHARACTERS]
