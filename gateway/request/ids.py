"""The ids by which a request is found in logs and traces."""

import re
from collections.abc import Mapping
from secrets import token_hex

REQUEST_ID_HEADER = "x-request-id"
MAX_REQUEST_ID_CHARACTERS = 256
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


def choose_request_id(headers: Mapping[str, str]) -> str:
    """Return the client's id if it can be logged and sent back as it is, or else a new one."""
    given = headers.get(REQUEST_ID_HEADER, "")
    if 0 < len(given) <= MAX_REQUEST_ID_CHARACTERS and given.isascii() and given.isprintable():
        return given
    return token_hex(16)


def read_trace_id(headers: Mapping[str, str]) -> str | None:
    found = _TRACEPARENT.match(headers.get("traceparent", ""))
    return found[1] if found else None
