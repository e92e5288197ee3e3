"""The interface that each API implements, so that the pipeline names no particular API."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from gateway.base.errors import ApiError
from gateway.request.body import Body
from gateway.request.context import RequestContext
from gateway.request.outcome import HttpReply
from gateway.request.prepared import LocalReply, PreparedRequest
from gateway.workers.version import SALTS_GENERATION
from router import Usage

Fields = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ParsedEvent:
    """An event of a stream, or a whole reply, says this much about itself."""

    usage: Usage | None = None
    only_usage: bool = False
    error_status: int | None = None
    last: bool = False
    aborted: bool = False
    """Whether the worker gave the generation up, which it reports with a status of 200."""
    response_id: str | None = None


class ApiProtocol(ABC):
    """A protocol is one route's requests, replies and errors. `server/public.py` lists them."""

    path: str
    entries_field = ""
    """A conversation's entries, which are messages or items, are listed in this field."""
    event_filter: re.Pattern[bytes]
    """Only the events that match are parsed. The others are relayed unread."""
    preamble: re.Pattern[bytes] | None = None
    """A worker sends the events that match before it has run the prompt."""
    runs_model = True
    """Whether a request costs its tenant tokens, and uses a worker's cache."""
    salted_since = SALTS_GENERATION
    """An older vLLM may ignore `cache_salt` on this route."""
    opening: re.Pattern[bytes] | None = None
    """The event that matches holds no output. The first token, or an abort, follows at once."""
    has_stream_interval: bool = False
    output_text: re.Pattern[bytes]
    """This is the `string_values` of the keys that hold generated text."""
    abort_mark: re.Pattern[bytes] | None = None
    """An aborted reply matches. Without a mark, a reply is held whole, however large it is."""
    limit_mark: re.Pattern[bytes]
    """A reply that has ended at its output limit matches, as does its event that says so."""
    hides_aborts = False
    """Whether a generation that is aborted midway can end like one that finished."""

    def prepare_uncounted(self, body: Body, overrides: Fields) -> PreparedRequest | None:
        """Prepare a request that needs no tokenizer, or return None to have `prepare` called."""
        return None

    def previous_response_id(self, body: Body) -> str | None:
        """Return the id of the stored response that the request continues, if it does."""
        return None

    def prepare(self, body: Body, context: RequestContext) -> PreparedRequest:
        """Count the request and fit it to the budget. This may run in a thread."""
        raise NotImplementedError

    def parse_event(self, data: bytes) -> ParsedEvent:
        """A reply that cannot be understood is still the client's, so this never fails."""
        try:
            return self.decode_event(data)
        except (ValueError, RecursionError):
            return ParsedEvent()

    @abstractmethod
    def decode_event(self, data: bytes) -> ParsedEvent: ...

    def text_bytes(self, data: bytes) -> int:
        """Return the size of the generated text in some events, without parsing them."""
        return sum(map(len, self.output_text.findall(data)))

    def heartbeat(self, last_events: bytes, request_headers: Mapping[str, str]) -> bytes:
        """Return what keeps a silent stream open: an event that clients ignore, or a comment."""
        return b": waiting\n\n"

    @abstractmethod
    def error_body(self, error: ApiError) -> dict[str, Any]: ...

    def error_reply(self, error: ApiError) -> HttpReply:
        reply = json_reply(self.error_body(error), error.status)
        if error.retry_after_seconds:
            reply.headers["Retry-After"] = str(error.retry_after_seconds)
        if error.forbids_retry:  # OpenAI's and Anthropic's SDKs obey this
            reply.headers["x-should-retry"] = "false"
        return reply

    def error_event(self, error: ApiError) -> bytes:
        return encode_event(self.error_body(error))

    @abstractmethod
    def local_reply(self, text: str, request: Fields) -> LocalReply:
        """Write `text` as an assistant's reply that used no tokens."""


def json_reply(payload: object, status: int = 200) -> HttpReply:
    return HttpReply(status, {"Content-Type": "application/json"}, msgspec.json.encode(payload))


def encode_event(payload: Fields) -> bytes:
    """Write a server-sent event, named after its payload's type if it has one."""
    name = f"event: {payload['type']}\n" if "type" in payload else ""
    return b"%bdata: %b\n\n" % (name.encode(), msgspec.json.encode(payload))


def string_values(*keys: str) -> re.Pattern[bytes]:
    """Return a pattern whose group is the JSON string under any of the keys."""
    return re.compile(rb'"(?:%b)": ?"((?:[^"\\]++|\\.)*+)' % "|".join(keys).encode())


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)
