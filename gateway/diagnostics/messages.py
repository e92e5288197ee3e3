"""Reports read tool names and text from chat messages."""

from collections.abc import Mapping, Sequence
from typing import Any

from budget.serving import PendingCalls, function_of, text_of

MAX_NAME_CHARS = 64


def result_tools(messages: Sequence[Mapping[str, Any]]) -> dict[int, str]:
    """Return the name of the tool behind each result, by message index."""
    tools = {}
    calls: Any = ()
    for index, message in enumerate(messages):
        if (role := message["role"]) == "assistant":
            calls = message.get("tool_calls") or ()
        elif role == "tool":
            if type(calls) is list and len(calls) == 1:  # the usual reply needs no search
                name, calls = calls[0]["function"]["name"], ()
            else:
                calls = calls if isinstance(calls, PendingCalls) else PendingCalls(calls)
                name = calls.resolve(message.get("tool_call_id"))
            if name:
                tools[index] = name[:MAX_NAME_CHARS]
    return tools


def all_text(message: Mapping[str, Any]) -> str:
    """Return a message's content and the arguments of its tool calls."""
    if not isinstance(calls := message.get("tool_calls"), list):
        return text_of(message)
    arguments = (function_of(call).get("arguments") or "" for call in calls)
    return "\n".join([text_of(message), *map(str, arguments)])


def text_length(message: Mapping[str, Any]) -> int:
    """Return the length of a checked message's `all_text`, without writing it."""
    content = message.get("content")
    length = len(content if type(content) is str else text_of(message))
    for call in message.get("tool_calls") or ():
        length += 1 + len(str(call["function"].get("arguments") or ""))
    return length
