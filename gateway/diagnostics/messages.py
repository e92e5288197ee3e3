"""Reports read tool names and text from chat messages."""

from collections.abc import Mapping, Sequence
from typing import Any

from budget.serving import PendingCalls, function_of, text_of

MAX_NAME_CHARS = 64


def result_tools(messages: Sequence[Mapping[str, Any]]) -> dict[int, str]:
    """Return the name of the tool behind each result, by message index."""
    tools = {}
    calls = PendingCalls()
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            calls = PendingCalls(message.get("tool_calls") or ())
        elif message["role"] == "tool" and (name := calls.resolve(message.get("tool_call_id"))):
            tools[index] = name[:MAX_NAME_CHARS]
    return tools


def all_text(message: Mapping[str, Any]) -> str:
    """Return a message's content and the arguments of its tool calls."""
    if not isinstance(calls := message.get("tool_calls"), list):
        return text_of(message)
    arguments = (function_of(call).get("arguments") or "" for call in calls)
    return "\n".join([text_of(message), *map(str, arguments)])
