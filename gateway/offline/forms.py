"""People save conversations in many forms. Each is read as a request body of one of the APIs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import msgspec

from budget.serving import ChatRequest, Json
from gateway.diagnostics.recording import VERSION, RecordedRequest
from gateway.protocols.chat import CHAT
from gateway.protocols.detect import objects, protocol_of
from gateway.protocols.messages.protocol import MESSAGES
from gateway.protocols.messages.read import read_messages
from gateway.protocols.protocol import ApiProtocol
from gateway.protocols.responses.protocol import RESPONSES
from gateway.protocols.responses.read import input_items, read_responses
from gateway.protocols.translation import as_json, chat_call, named_choice
from gateway.request.options import coerce_options

_BY_PATH = {protocol.path: protocol for protocol in (CHAT, MESSAGES, RESPONSES)}
_SHAREGPT_LISTS = ("conversations", "conversation")
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "bot", "ai"), "assistant"),
    **dict.fromkeys(("model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
    "system": "system",
}


@dataclass(frozen=True, slots=True)
class Saved:
    """A saved request or conversation is in its own API, and also in chat form."""

    protocol: ApiProtocol
    fields: Json
    chat: ChatRequest
    entries: list[int] | None = None
    """Each chat message came from the entry at this index, unless the API is chat."""
    recorded: RecordedRequest | None = None
    is_sharegpt: bool = False


def read_saved(value: Json) -> Saved:
    if "request" in value and "messages" not in value:
        if value.get("version") != VERSION:
            raise ValueError(f"This warmgate reads recordings of version {VERSION} only.")
        recorded = msgspec.convert(value, RecordedRequest)
        return Saved(CHAT, recorded.request, _checked(recorded.request), recorded=recorded)
    protocol: ApiProtocol | None = None
    if isinstance(value.get("body"), dict):  # a line of an OpenAI batch
        if "url" in value and not (protocol := _BY_PATH.get(str(value["url"]))):
            raise ValueError(f"`url` must be one of {', '.join(_BY_PATH)}.")
        value = value["body"]
    elif "custom_id" in value and isinstance(value.get("params"), dict):  # of an Anthropic batch
        protocol, value = MESSAGES, value["params"]
    coerce_options(value)
    is_sharegpt = _is_sharegpt(value)
    fields = _from_sharegpt(value) if is_sharegpt else value
    if not is_sharegpt and "functions" not in fields:
        protocol = protocol or protocol_of(fields)
    if protocol is RESPONSES:
        fields = {**fields, "input": input_items(fields)}
        translation = read_responses(fields)
    elif protocol is MESSAGES:
        translation = read_messages(fields, merge_system=False, effort=None)
    else:
        fields = _as_chat(_checked(fields))
        return Saved(CHAT, fields, fields, is_sharegpt=is_sharegpt)
    chat = _checked(translation.request)
    by_message = {id(source.message): source.index for source in translation.sources}
    entries = [by_message[id(message)] for message in chat["messages"]]
    assert protocol
    return Saved(protocol, fields, chat, entries)


def is_message(value: Json) -> bool:
    return "role" in value or "from" in value


def _checked(request: Json) -> Json:
    messages = request.get("messages")
    if not (isinstance(messages, list) and messages):
        raise ValueError("It needs `messages`, `input` or `conversations`: a list, not empty.")
    for index, message in enumerate(messages):
        if not (isinstance(message, dict) and isinstance(message.get("role"), str)):
            raise ValueError(f"messages[{index}] must be an object with a role.")
    return request


def _is_sharegpt(value: Json) -> bool:
    if "messages" in value:
        return any("from" in m and "role" not in m for m in objects(value["messages"]))
    return any(isinstance(value.get(key), list) for key in _SHAREGPT_LISTS)


def _from_sharegpt(value: Json) -> Json:
    key = next(key for key in ("messages", *_SHAREGPT_LISTS) if isinstance(value.get(key), list))
    fields = {name: item for name, item in value.items() if name not in (key, "system")}
    messages = [{"role": "system", "content": value["system"]}] if value.get("system") else []
    for index, turn in enumerate(value[key]):
        role = turn.get("from", turn.get("role")) if isinstance(turn, dict) else None
        if not isinstance(role, str) or role.lower() not in _ROLES:
            raise ValueError(f"{key}[{index}].from must be one of {', '.join(_ROLES)}.")
        rest = {name: item for name, item in turn.items() if name not in ("from", "value")}
        message = {**rest, "role": role, "content": turn.get("value", turn.get("content"))}
        if role == "function_call":
            calls = _decoded(message["content"], f"{key}[{index}].value")
            message |= {"content": "", "function_call": calls}
        messages.append(message)
    return {**fields, "messages": messages}


def _as_chat(request: Json) -> Json:
    """Rewrite older and borrowed spellings: `functions`, tools as a string, roles such as `gpt`."""
    fields = {**request, "messages": list(_messages(request["messages"]))}
    tools = _decoded(fields.get("tools") or [], "tools")
    functions = _decoded(fields.pop("functions", None) or [], "functions")
    if not (isinstance(tools, list) and isinstance(functions, list)):
        raise ValueError("`tools` and `functions` must be lists.")
    if tools or functions or isinstance(fields.get("tools"), str):
        fields["tools"] = list(map(_tool, tools + functions))
    if choice := fields.pop("function_call", None):
        named = named_choice(choice.get("name")) if isinstance(choice, dict) else choice
        fields.setdefault("tool_choice", named)
    return fields


def _tool(tool: Any) -> Any:
    if not isinstance(tool, dict) or "function" in tool or "name" not in tool:
        return tool
    function = {"parameters" if key == "input_schema" else key: tool[key] for key in tool}
    return {"type": "function", "function": {k: v for k, v in function.items() if k != "type"}}


def _messages(messages: list[Json]) -> Iterator[Json]:
    ids = (f"call{number:05}" for number in count())  # Mistral's template wants nine characters
    unanswered: list[str] = []
    for index, given in enumerate(messages):
        message = {**given, "role": _ROLES.get(given["role"].lower(), given["role"])}
        if message["role"] == "assistant" and not message.get("tool_calls"):
            calls = message.pop("function_call", None) or []
            place = f"messages[{index}].function_call"
            listed = calls if isinstance(calls, list) else [calls]
            if made := [_call(next(ids), call, place) for call in listed]:
                message["tool_calls"], unanswered = made, [call["id"] for call in made][::-1]
        elif message["role"] == "tool" and unanswered:
            message.setdefault("tool_call_id", unanswered.pop())
        yield message


def _call(call_id: str, call: object, place: str) -> Json:
    if not (isinstance(call, dict) and isinstance(call.get("name"), str)):
        raise ValueError(f"{place} must be an object with a name.")
    arguments = call.get("arguments", {})
    text = arguments if isinstance(arguments, str) else as_json(arguments)
    return chat_call(call_id, call["name"], text)


def _decoded(value: Any, place: str) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError(f"{place} is a string that does not hold JSON.") from None
