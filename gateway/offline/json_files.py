"""A file of JSON objects is JSON Lines, an array, or indented objects, and may be gzipped."""

import gzip
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedIOBase
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import msgspec

from budget import InvalidRequestError
from gateway.base.errors import ApiError, UsageError
from gateway.base.printing import printable
from gateway.request.body import parse_body

MAX_OBJECT_BYTES = 64 * 2**20
MAX_DOCUMENT_BYTES = 2**30
"""JSON Lines are read one at a time, and any other file whole."""
_GZIP = b"\x1f\x8b"
_NEXT_OBJECT = re.compile(rb"\}[ \t\r]*\n\s*\{")  # in one JSON value, a comma would stand between
_BYTE = re.compile(r"byte (\d+)")
_BLANK = b" \t\r\n" + BOM_UTF8

Placed = tuple[str, dict[str, Any]]
"""An object comes with its place in the file, such as `line 3` or `item 3`."""


def read_objects(path: Path) -> Iterator[Placed]:
    with _opened(path) as file:
        numbered = enumerate(iter(partial(file.readline, MAX_OBJECT_BYTES + 1), b""), 1)
        lines = ((number, line) for number, line in numbered if line.strip(_BLANK))
        if (first := next(lines, None)) is None:
            return
        start, text = first[0], first[1].lstrip(_BLANK)
        if not _is_whole_line(text):
            yield from _document(path, start, text + file.read(MAX_DOCUMENT_BYTES + 1 - len(text)))
            return
        for number, line in chain([first], lines):
            with errors_at(f"{path}, line {number}"):
                value = _parse(line)
            yield f"line {number}", value


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except (ApiError, InvalidRequestError, ValueError) as error:
        raise UsageError(printable(f"{place}: {error}")) from None


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _is_whole_line(text: bytes) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return text.startswith(b"{")


def _document(path: Path, line: int, text: bytes) -> Iterator[Placed]:
    with errors_at(str(path)):
        if len(text) > MAX_DOCUMENT_BYTES:
            raise ValueError(f"It is over {MAX_DOCUMENT_BYTES} bytes. Save it as JSON Lines.")
        if b"\0" in text[:4] or not text[:1].isascii():
            raise ValueError("It is not JSON in UTF-8. Save it as UTF-8.")
    if text.startswith(b"["):
        yield from _array(path, line, text)
        return
    starts = (match.end() - 1 for match in _NEXT_OBJECT.finditer(text))
    for start, end in pairwise(chain([0], starts, [len(text)])):
        part = text[start:end]
        with errors_at(f"{path}, line {line}"), _bytes_as_lines(part, line):
            value = _parse(part)
        yield f"line {line}", value
        line += part.count(b"\n")


def _array(path: Path, line: int, text: bytes) -> Iterator[Placed]:
    with errors_at(str(path)), _bytes_as_lines(text, line):
        try:
            items = msgspec.json.decode(text, type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"It is not valid JSON: {error}.") from None
    for number, item in enumerate(items, 1):
        with errors_at(f"{path}, item {number}"):
            value = _parse(bytes(item))
        yield f"item {number}", value


@contextmanager
def _bytes_as_lines(text: bytes, first_line: int) -> Iterator[None]:
    def line_at(byte: re.Match[str]) -> str:
        newlines = text.count(b"\n", 0, int(byte[1]))
        return f"line {first_line + newlines}"

    try:
        yield
    except (ApiError, ValueError) as error:
        raise ValueError(_BYTE.sub(line_at, str(error))) from None


def _parse(text: bytes) -> dict[str, Any]:
    if len(text) > MAX_OBJECT_BYTES:
        raise ValueError(f"The body is larger than the limit of {MAX_OBJECT_BYTES} bytes.")
    return parse_body(text).fields
