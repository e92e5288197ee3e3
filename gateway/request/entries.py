"""A conversation's entries are recognised by their bytes, so that only the new ones are parsed."""

import sys
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from budget.serving import MAX_ITEMS, Digests, Memo, hashed, text_digests
from gateway.request.body import MAX_VALUES, Body, decode_json, most_values, parse_body
from gateway.request.options import coerce_options
from gateway.request.values import Contents, memory_bytes, survey

_SPLIT = msgspec.json.Decoder(
    dict[str, list[msgspec.Raw] | dict[str, Any] | str | int | float | bool | None]
)
"""This leaves the items of each top-level list as text."""
_DIGEST_OBJECT_BYTES = 64


@dataclass(frozen=True, slots=True)
class _ParsedEntries:
    entries: list[Any]
    contents: Contents
    size_bytes: int

    def __sizeof__(self) -> int:
        return self.size_bytes + sys.getsizeof(self.entries)


_NO_ENTRIES = _ParsedEntries([], Contents(), 0)


def parse_conversation(raw: bytes, entries_field: str, memo: Memo, owner: Hashable) -> Body:
    """Return the fields that `parse_body` does. The owner's requests share their entries."""
    if len(raw) > MAX_VALUES:
        most_values(raw)
    with suppress(ValueError, RecursionError):  # `parse_body` names the fault
        split = decode_json(raw, _SPLIT)
        lists = {name: texts for name, texts in split.items() if isinstance(texts, list)}
        if entries_field in lists and sum(map(len, lists.values())) <= MAX_ITEMS:
            texts = lists.pop(entries_field)
            fields = split | {name: list(map(decode_json, items)) for name, items in lists.items()}
            return _with_entries(raw, fields, entries_field, texts, memo, owner)
        del split, lists
    return parse_body(raw)


def _with_entries(
    raw: bytes,
    fields: dict[str, Any],
    name: str,
    texts: list[msgspec.Raw],
    memo: Memo,
    owner: Hashable,
) -> Body:
    digests = text_digests(texts)

    def parsed(places: slice) -> list[Any]:
        entries = zip(map(decode_json, texts[places]), digests[places], strict=True)
        return [hashed(e, digest) if isinstance(e, dict) else e for e, digest in entries]

    def extend(before: _ParsedEntries, places: slice) -> _ParsedEntries:
        new = parsed(places)
        contents = before.contents + survey(new, depth=3)
        size_bytes = before.size_bytes + memory_bytes(new) + _DIGEST_OBJECT_BYTES * len(new)
        return _ParsedEntries(before.entries + new, contents, size_bytes)

    salt = fields.get("cache_salt")
    owner = owner, salt if isinstance(salt, str) else None
    count, known = memo.resume(owner, "entries", Digests(digests), _NO_ENTRIES, extend)
    fields[name] = new = parsed(slice(count, None))
    coerce_options(fields)
    contents = known.contents + survey([fields])
    return Body(raw, fields | {name: known.entries + new}, contents)
