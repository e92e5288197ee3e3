"""A conversation's earlier entries are recognised by their bytes, and only the new ones are parsed.

The list of entries is hashed in blocks of a fixed size, which takes no parser. The entries that end
within the first blocks are cached under those blocks' digests.
"""

import re
import secrets
import sys
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from budget.serving import MAX_ITEMS, Memo, block_digests, hashed
from gateway.request.body import MAX_VALUES, Body, decode_json, most_values, parse_body
from gateway.request.options import coerce_options
from gateway.request.values import Contents, memory_bytes, survey

UNSETTLED_ENTRIES = 4
"""Clients move their cache marks among this many of the last entries, so those are not cached."""
_LEAST_NEW_ENTRIES = UNSETTLED_ENTRIES + 6
"""It takes longer to cache fewer than to parse them again."""
_BLOCK_BYTES, _LOOK_BACK_BLOCKS = 8192, 128
_SALT_WITHIN_BYTES = 1024
_DIGEST_OBJECT_BYTES = 64
_PLACEHOLDER = secrets.token_hex()
"""The parser gets this in place of the cached entries. No client can have written it."""
_SALT = re.compile(rb'"cache_salt"\s*:\s*"([^"\\]*)"')
_NOT_SPACE = re.compile(rb"\S")


@dataclass(frozen=True, slots=True)
class _ParsedEntries:
    entries: list[Any]
    contents: Contents
    text_bytes: int
    """The entries take this much of the body, with the comma after the last one."""
    size_bytes: int

    def __sizeof__(self) -> int:
        return self.size_bytes + sys.getsizeof(self.entries)

    def extended(self, parsed: list[Any], text_bytes: int) -> "_ParsedEntries":
        contents, new = self.contents + survey(parsed, depth=3), _hashed(parsed)
        size_bytes = self.size_bytes + memory_bytes(new) + _DIGEST_OBJECT_BYTES * len(new)
        return _ParsedEntries(self.entries + new, contents, text_bytes, size_bytes)


_NO_ENTRIES = _ParsedEntries([], Contents(), 0, 0)


def parse_conversation(raw: bytes, entries_field: str, memo: Memo, tenant: Hashable) -> Body:
    """Return the fields that `parse_body` does. The requests of one salt share their entries."""
    if len(raw) > MAX_VALUES:
        most_values(raw)
    if opening := re.search(rb'"%s"\s*:\s*\[' % entries_field.encode(), raw):
        with suppress(ValueError, RecursionError):  # `parse_body` names any fault
            return _resumed(raw, entries_field, opening.end(), memo, tenant)
    return parse_body(raw)


def _resumed(raw: bytes, name: str, start: int, memo: Memo, tenant: Hashable) -> Body:
    """The entries are thought to begin at `start`. Raise `ValueError` if they do not."""
    text, salt = memoryview(raw)[start:], _likely_salt(raw, start)
    digests = block_digests(text, _BLOCK_BYTES)
    counts = range(len(digests), 0, -1)[:_LOOK_BACK_BLOCKS]
    blocks, cached = memo.take((tenant, salt), "entries", digests, counts)
    known: _ParsedEntries = cached or _NO_ENTRIES

    placeholder = b'"%s",' % _PLACEHOLDER.encode()
    shortened = b"".join((raw[:start], placeholder, text[known.text_bytes :]))
    fields = decode_json(shortened)
    given = fields.get(name) if isinstance(fields, dict) else None
    if not (isinstance(given, list) and given[:1] == [_PLACEHOLDER] and len(given) <= MAX_ITEMS):
        raise ValueError
    new = given[1:]

    has_room = len(raw) < memo.spare_bytes()
    if has_room and len(new) >= _LEAST_NEW_ENTRIES and fields.get("cache_salt") == salt:
        ends = list(_ends(text, known.text_bytes, _texts(shortened, name)[1:-UNSETTLED_ENTRIES]))
        blocks = max(blocks, ends[-1] // _BLOCK_BYTES)
        if settled := bisect_right(ends, blocks * _BLOCK_BYTES):
            known, new = known.extended(new[:settled], ends[settled - 1]), new[settled:]
    if has_room and known.entries:
        memo.store((tenant, salt), "entries", digests, blocks, known)

    fields[name] = new
    coerce_options(fields)
    contents = known.contents + survey([fields])
    return Body(raw, fields | {name: known.entries + _hashed(new)}, contents)


def _hashed(entries: list[Any]) -> list[Any]:
    return [hashed(entry) if isinstance(entry, dict) else entry for entry in entries]


def _likely_salt(raw: bytes, start: int) -> str | None:
    """Return the salt where clients write it. If it is elsewhere, the entries are not cached."""
    found = _SALT.search(raw, 0, start) or _SALT.search(raw, len(raw) - _SALT_WITHIN_BYTES)
    return found[1].decode() if found else None


def _texts(body: bytes, name: str) -> list[msgspec.Raw]:
    field = msgspec.json.decode(body, type=dict[str, msgspec.Raw])[name]
    return msgspec.json.decode(field, type=list[msgspec.Raw])


def _ends(text: memoryview, end: int, entries: list[msgspec.Raw]) -> Iterator[int]:
    """Yield the place after each entry's comma. The entries follow `end` in valid JSON."""
    for entry in entries:
        end = _next_token(text, _next_token(text, end) + len(entry)) + 1
        yield end


def _next_token(text: memoryview, start: int) -> int:
    found = _NOT_SPACE.search(text, start)
    assert found
    return found.start()
