"""Reads the parts of a chat request. What is malformed reads as empty: the counter names it."""

from collections.abc import Mapping, Sequence
from typing import Any

Message = Mapping[str, Any]
MAX_NAME_CHARS = 64


def system_count(messages: Sequence[Any]) -> int:
    """How many messages the system prompt takes."""
    for index, message in enumerate(messages):
        if not isinstance(message, dict) or message.get("role") not in ("system", "developer"):
            return index
    return len(messages)


def text_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        texts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def tool_name(tool_or_call: Any) -> str:
    name = _function(tool_or_call).get("name")
    return name if isinstance(name, str) else ""


def result_tools(messages: Sequence[Message]) -> dict[int, str]:
    """The tool behind each result, by message index. Call ids repeat, so rounds stand apart."""
    tools = {}
    calls: list[Any] = []
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            calls = list(message.get("tool_calls") or ())
        elif message["role"] == "tool" and calls:
            wanted = message.get("tool_call_id")
            call = next((i for i, call in enumerate(calls[:64]) if call.get("id") == wanted), 0)
            tools[index] = tool_name(calls.pop(call))[:MAX_NAME_CHARS]
    return tools


def all_text(message: Message) -> str:
    """The content, and the arguments of the calls."""
    if not isinstance(calls := message.get("tool_calls"), list):
        return text_of(message)
    arguments = (_function(call).get("arguments") or "" for call in calls)
    return "\n".join([text_of(message), *map(str, arguments)])


def _function(tool_or_call: Any) -> Mapping[str, Any]:
    function = tool_or_call.get("function") if isinstance(tool_or_call, dict) else None
    return function if isinstance(function, dict) else {}
