"""A body that came by no route of its own, as from a file, shows its API by its shape."""

from collections.abc import Iterator
from typing import Any

from gateway.protocols.chat import CHAT
from gateway.protocols.messages.protocol import MESSAGES
from gateway.protocols.protocol import ApiProtocol, Fields
from gateway.protocols.responses.protocol import RESPONSES

_MESSAGES_FIELDS = ("system", "stop_sequences", "output_config", "context_management")
_MESSAGES_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "server_tool_use")


def protocol_of(fields: Fields) -> ApiProtocol:
    """A body of plain text is valid in both Chat Completions and Messages, and counts alike."""
    if "input" in fields and "messages" not in fields:
        return RESPONSES
    messages, tools = objects(fields.get("messages")), objects(fields.get("tools"))
    blocks = [block for message in messages for block in objects(message.get("content"))]
    is_chat = (
        any("function" in tool for tool in tools)
        or any(m.get("role") not in ("user", "assistant", "system") for m in messages)
        or any(m.get("tool_calls") or m.get("reasoning_content") for m in messages)
        or any(m.get("reasoning") or m.get("name") for m in messages)
        or any("image_url" in block for block in blocks)
        or bool(fields.get("documents"))
    )
    is_messages = (
        any(fields.get(name) for name in _MESSAGES_FIELDS)
        or {"thinking", "max_tokens"} <= fields.keys()
        or any("input_schema" in tool for tool in tools)
        or any(b.get("type") in _MESSAGES_BLOCKS for b in blocks)
        or any("source" in block or "signature" in block for block in blocks)
    )
    return MESSAGES if is_messages and not is_chat else CHAT


def objects(value: object) -> list[dict[str, Any]]:
    return [item for _, item in indexed_objects(value)]


def indexed_objects(value: object) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the objects of a list. Whatever is malformed is left for the counter to refuse."""
    items = enumerate(value) if isinstance(value, list) else ()
    return ((index, item) for index, item in items if isinstance(item, dict))
