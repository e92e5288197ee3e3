"""The outline of a conversation, read from any API's body before a model is chosen for it.

The body has not been validated yet, so whatever has another shape is passed over.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import msgspec

from gateway.protocols.openai import ByLoad
from gateway.protocols.protocol import ApiProtocol, Fields

_PROMPT_OPENING_LENGTH = 1024
_Item = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Outline:
    opening: bytes
    """The user's text before the first reply. The system prompt may hold a clock."""
    in_tool_loop: bool = False
    """Whether a tool's result follows the last reply."""


def suits_any_model(protocol: ApiProtocol, fields: Fields) -> bool:
    """Whether another model can answer. Token ids, vectors and scores hold for one model only."""
    prompt = fields.get("prompt")
    has_token_ids = isinstance(prompt, list) and not all(isinstance(p, str) for p in prompt[:1])
    return not (isinstance(protocol, ByLoad) or has_token_ids)


def read_outline(fields: Fields) -> Outline:
    given = fields.get("messages") or fields.get("input")
    if not given:
        prompt = fields.get("prompt")
        start = prompt[:_PROMPT_OPENING_LENGTH] if isinstance(prompt, str | list) else ""
        return Outline(msgspec.json.encode(start))
    items = given if isinstance(given, list) else [{"role": "user", "content": given}]
    first = takewhile(_is_from_client, filter(_is_object, items))
    texts = [text for item in first if item.get("role") == "user" for text in _texts(item)]
    last = takewhile(_is_from_client, filter(_is_object, reversed(items)))
    return Outline(msgspec.json.encode(texts), any(map(_has_tool_result, last)))


def _is_object(value: object) -> bool:
    return isinstance(value, dict)


def _objects(value: object) -> list[_Item]:
    return list(filter(_is_object, value)) if isinstance(value, list) else []


def _is_from_client(item: _Item) -> bool:
    return item.get("role") != "assistant" and not _kind(item).endswith(("_call", "reasoning"))


def _kind(item: _Item) -> str:
    kind = item.get("type")
    return kind if isinstance(kind, str) else ""


def _has_tool_result(item: _Item) -> bool:
    return (
        item.get("role") == "tool"
        or _kind(item).endswith("_output")
        or any(part.get("type") == "tool_result" for part in _objects(item.get("content")))
    )


def _texts(item: _Item) -> Iterator[str]:
    """Clients move cache marks, and resend a string as a list of parts, so only text counts."""
    content = item.get("content")
    for text in (content, *(part.get("text") for part in _objects(content))):
        if isinstance(text, str):
            yield text
