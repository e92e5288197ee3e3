"""Edits to the messages and content parts of a body, whichever API it is written in."""

from collections.abc import Iterator
from typing import Any

import msgspec

from budget.serving import POOL_MARK
from gateway.request.body import Body
from gateway.tenants.tenant import Tenant


def with_salted_media(body: Body, tenant: Tenant) -> Body:
    """Salt each `uuid`, since vLLM caches media under it alone, across tenants."""
    parts = _messages_and_parts(body) if tenant.name else ()
    named = [part for part in parts if isinstance(part.get("uuid"), str)]
    for part in named:
        part["uuid"] = tenant.salt(part["uuid"])
    return _encoded(body) if named else body


def without_pool_marks(body: Body) -> Body:
    """Remove the pool marks from a body whose translation already holds them."""
    if POOL_MARK.encode() not in body.raw:
        return body
    for part in _messages_and_parts(body):
        part.pop(POOL_MARK, None)
    return _encoded(body)


def _messages_and_parts(body: Body) -> Iterator[dict[str, Any]]:
    pending = [value for name, value in body.fields.items() if name != "tools"]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict):
            yield value
            pending += value.get("content"), value.get("output")


def _encoded(body: Body) -> Body:
    return Body(msgspec.json.encode(body.fields), body.fields)
