"""A traffic file is JSON Lines of requests, whole conversations or recordings."""

import gzip
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_128_digest

from budget.serving import ChatRequest, Message, system_message_count
from gateway.base.errors import ApiError, UsageError
from gateway.base.printing import printable
from gateway.diagnostics.causes.fingerprint import encoded
from gateway.diagnostics.recording import VERSION, Record
from gateway.request.body import parse_body

MAX_LINE_BYTES = 64 * 2**20
_GZIP = b"\x1f\x8b"
_NEXT_LINE = re.compile(rb"\}[ \t\r]*\n\s*\{")  # in one JSON value, a comma would stand between
_BYTE = re.compile(r"byte (\d+)")
_BLANK = b" \t\r\n\xef\xbb\xbf"


@dataclass(slots=True)
class TrafficRequest:
    line: int
    fields: ChatRequest
    end: int
    """The request sends the messages of `fields` up to this index."""
    reply: Message | None = None
    """The file may have what the model answered."""
    time: float | None = None
    scope: str = ""
    output_tokens: int | None = None

    @property
    def salt(self) -> str:
        return f"{self.scope}{self.fields.get('cache_salt') or ''}"

    @property
    def request(self) -> dict[str, Any]:
        return {**self.fields, "messages": self.fields["messages"][: self.end]}


class Traffic:
    """Traffic is the requests of a file, grouped into conversations."""

    def __init__(self) -> None:
        self.conversations: list[list[TrafficRequest]] = []
        self._open: dict[bytes, list[list[TrafficRequest]]] = {}
        self._ends: set[bytes] = set()
        self._interned: dict[bytes, Any] = {}

    @property
    def requests(self) -> int:
        return sum(map(len, self.conversations))

    def add(self, line: int, value: dict[str, Any]) -> None:
        record = _as_record(value)
        request, messages = record.request, record.request["messages"]
        is_whole = "request" not in value and (_is_answered(request) or self._is_whole(request))
        if not is_whole:
            turn = TrafficRequest(line, request, len(messages), None, record.time, record.scope)
            turn.output_tokens = record.output_tokens
            self._join(turn, request)
            return
        turns = [TrafficRequest(line, request, end, messages[end]) for end in _replies(messages)]
        self.conversations.append(turns or [TrafficRequest(line, request, len(messages))])

    def _is_whole(self, request: ChatRequest) -> bool:
        """Tell a whole conversation with an `id` from a request that continues an earlier line."""
        if "id" not in request:
            return False
        messages = request["messages"]
        start, replies = system_message_count(messages), _replies(messages)

        def key(end: int) -> bytes:
            return xxh3_128_digest(b"".join(encoded(messages[start:end])))

        self._ends.add(key(len(messages)))
        return bool(replies) and key(replies[-1]) not in self._ends

    def _join(self, turn: TrafficRequest, request: dict[str, Any]) -> None:
        """Append a request to the conversation that it continues, ignoring system and tools."""
        # Each request repeats its whole history. One copy of each message is enough.
        digests = self._intern(request, "messages")
        if isinstance(request.get("tools"), list):
            self._intern(request, "tools")
        messages = request["messages"]
        start, replies = system_message_count(messages), _replies(messages)

        def key(end: int) -> bytes:
            # The key covers only the last messages, since a client may trim the rest.
            return turn.salt.encode() + b"".join(digests[max(start, end - 2) : end])

        if replies and (waiting := self._open.get(key(replies[-1]))):
            conversation = waiting.pop(0)
            conversation[-1].reply = messages[replies[-1]]
        else:
            self.conversations.append(conversation := [])
        conversation.append(turn)
        self._open.setdefault(key(len(messages)), []).append(conversation)

    def _intern(self, request: dict[str, Any], key: str) -> list[bytes]:
        digests = list(map(xxh3_128_digest, encoded(request[key])))
        request[key] = list(map(self._interned.setdefault, digests, request[key]))
        return digests


def read_traffic(path: Path) -> Traffic:
    traffic = Traffic()
    with _opened(path) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
            if line.strip(_BLANK):
                with _errors_at(f"{path}, line {number}"):
                    traffic.add(number, _parse(line))
    if not traffic.conversations:
        raise UsageError(f"{path}: it holds no requests")
    return traffic


def read_one(path: Path) -> dict[str, Any]:
    """Read a file with one request, or one conversation, and return its last request."""
    with _opened(path) as file, _errors_at(str(path)):
        text = file.read(MAX_LINE_BYTES + 1)
        if _NEXT_LINE.search(text):
            raise ValueError("It holds several requests. Give one line, or use `warmgate replay`.")
        try:
            value = _parse(text)
        except ApiError as error:
            raise ValueError(_BYTE.sub(partial(_line_at, text), str(error))) from None
        request = _as_record(value).request
    if "request" not in value and _is_answered(request) and (ends := _replies(request["messages"])):
        return {**request, "messages": request["messages"][: ends[-1]]}
    return request


def _line_at(text: bytes, byte: re.Match[str]) -> str:
    newlines = text.removeprefix(BOM_UTF8).count(b"\n", 0, int(byte[1]))
    return f"line {newlines + 1}"


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def _errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except (ApiError, ValueError) as error:
        raise UsageError(printable(f"{place}: {error}")) from None


def _parse(text: bytes) -> dict[str, Any]:
    if len(text) > MAX_LINE_BYTES:
        raise ValueError(f"The body is larger than the limit of {MAX_LINE_BYTES} bytes.")
    return parse_body(text).fields


def _as_record(value: dict[str, Any]) -> Record:
    if "request" not in value:
        record = Record(VERSION, value)
    elif value.get("version") == VERSION:
        record = msgspec.convert(value, Record)
    else:
        raise ValueError(f"This warmgate reads recordings of version {VERSION} only.")
    messages = record.request.get("messages")
    if not (isinstance(messages, list) and messages):
        raise ValueError("It needs `messages`, a list that is not empty.")
    for index, message in enumerate(messages):
        if not (isinstance(message, dict) and isinstance(message.get("role"), str)):
            raise ValueError(f"messages[{index}] must be an object with a role.")
    return record


def _is_answered(value: ChatRequest) -> bool:
    """Say whether the messages end with a finished reply, which a request never does."""
    return value["messages"][-1]["role"] == "assistant" and not value.get("continue_final_message")


def _replies(messages: list[Message]) -> list[int]:
    """Return the index of each reply. A greeting that opens the conversation is not one."""
    roles = [message["role"] for message in messages]
    first = system_message_count(messages) + 1
    return [i for i in range(first, len(roles)) if roles[i] == "assistant" != roles[i - 1]]
