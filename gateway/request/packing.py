"""A packed request keeps its large fields as JSON text while it waits for a worker.

Parsed, a body takes up to twenty times its size. A `msgspec.Raw` is encoded like the value that it
stands for, so a packed request can still gain fields and be sent again.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from gateway.request.body import decode_json
from gateway.request.prepared import Chat, PreparedRequest

SMALL_FIELD_BYTES = 1024
"""A field up to this size stays parsed, so that later phases can read the options."""
MAX_FIELDS = 256
"""No real request has more fields, and packing so many would save nothing."""
_PARSED_BYTES_PER_BYTE = 25
_TOKEN_BYTES = 12  # the ids, twice, and their block hashes

_Fields = Mapping[str, Any]


def pack(prepared: PreparedRequest) -> PreparedRequest:
    body, pools = prepared.body, prepared.pools()
    texts = msgspec.json.decode(body.raw, type=dict[str, msgspec.Raw])  # views, and not copies
    # By identity, since the stages of a request share the values that they leave unchanged.
    known = {id(body.fields[name]): text for name, text in texts.items()}
    # Sending takes a copy of the body.
    size_bytes = 2 * len(body.raw) + _TOKEN_BYTES * prepared.prefix.tokens
    size_bytes += _PARSED_BYTES_PER_BYTE * sum(len(t) for t in texts.values() if _is_small(t))

    def packed(value: Any) -> Any:
        nonlocal size_bytes
        if id(value) not in known:
            try:
                known[id(value)] = msgspec.Raw(msgspec.json.encode(value))
            except UnicodeEncodeError:  # half a surrogate pair, from JSON inside a string
                size_bytes += _PARSED_BYTES_PER_BYTE * len(body.raw)
                return value
            size_bytes += len(known[id(value)])
        return value if _is_small(known[id(value)]) else known[id(value)]

    chat = prepared.chat and _converted_chat(prepared.chat, packed)
    if chat:  # its two reports hold the whole conversation
        chat = replace(chat, fitted=replace(chat.fitted, pools=lambda: pools, message_costs=list))
    fields = _converted(prepared.fields, packed)
    return replace(
        prepared,
        body=replace(body, fields=_converted(body.fields, packed), is_packed=True),
        fields=fields,
        chat=chat,
        pools=lambda: pools,
        packed_bytes=size_bytes,
    )


def unpack_chat(prepared: PreparedRequest) -> PreparedRequest:
    """Restore the conversation, for the diagnostics and the recording."""
    if not prepared.packed_bytes:
        return prepared
    known: dict[int, Any] = {}

    def unpacked(value: Any) -> Any:
        if type(value) is msgspec.Raw and id(value) not in known:
            known[id(value)] = decode_json(value)
        return known.get(id(value), value)

    return replace(prepared, chat=prepared.chat and _converted_chat(prepared.chat, unpacked))


def _is_small(text: msgspec.Raw) -> bool:
    return len(text) <= SMALL_FIELD_BYTES


def _converted(fields: _Fields, convert: Callable[[Any], Any]) -> dict[str, Any]:
    return {name: convert(value) for name, value in fields.items()}


def _converted_chat(chat: Chat, convert: Callable[[Any], Any]) -> Chat:
    return replace(
        chat,
        original=_converted(chat.original, convert),
        repaired=replace(chat.repaired, request=_converted(chat.repaired.request, convert)),
        fitted=replace(chat.fitted, request=_converted(chat.fitted.request, convert)),
    )
