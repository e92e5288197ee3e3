"""The readers of chat messages take any shape: a malformed part reads as empty."""

from collections.abc import Mapping, Sequence
from typing import Any

Message = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")
TEXT_FIELDS = {
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    "refusal": "refusal",
    "thinking": "thinking",
}
"""Each type of content part holds its text under one key."""
_SEARCHED_CALLS = 64


class PendingCalls:
    """Pending calls are those of one reply that have no result yet. Other replies may reuse ids."""

    def __init__(self, calls: Sequence[Any] = ()) -> None:
        self._last_first = list(reversed(calls))

    def resolve(self, call_id: object) -> str:
        """Takes a call, and returns its tool."""
        return tool_name(self.take(call_id))

    def take(self, call_id: object) -> Any:
        """Removes and returns the first call with this id, or else the first call, or None."""
        calls = self._last_first
        for place in reversed(range(len(calls))[-_SEARCHED_CALLS:]):
            if calls[place].get("id") == call_id:
                return calls.pop(place)
        return calls.pop() if calls else None


def system_message_count(messages: Sequence[Any]) -> int:
    """Returns the number of system and developer messages that open a conversation."""
    for index, message in enumerate(messages):
        if not isinstance(message, dict) or message.get("role") not in SYSTEM_ROLES:
            return index
    return len(messages)


def text_field(part: Mapping[str, Any]) -> str | None:
    return TEXT_FIELDS.get(str(part.get("type")))


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        texts = (p.get(text_field(p) or "text") if isinstance(p, dict) else p for p in content)
        return "\n".join(text for text in texts if text and isinstance(text, str))
    return content if isinstance(content, str) else ""


def function_of(tool_or_call: Any) -> Mapping[str, Any]:
    function = tool_or_call.get("function") if isinstance(tool_or_call, dict) else None
    return function if isinstance(function, dict) else {}


def tool_name(tool_or_call: Any) -> str:
    name = function_of(tool_or_call).get("name")
    return name if isinstance(name, str) else ""
