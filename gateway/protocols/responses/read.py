"""A Responses request is read as the chat request that vLLM makes of it."""

from collections.abc import Mapping
from typing import Any

from budget.serving import Json, must_be, optional, required
from gateway.protocols.compaction import compaction_refused
from gateway.protocols.responses.tools import SEARCH, full_name, read_tools
from gateway.protocols.translation import (
    STRUCTURED_OUTPUT,
    TOP_LEVEL,
    MessageSource,
    Translation,
    as_json,
    chat_call,
    named_choice,
    read_each,
)

CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_SEEN_BY_TEMPLATES = ("name", "task", "tools")


def read_responses(fields: Mapping[str, Any]) -> Translation:
    reader = _Reader(read_tools(fields.get("tools") or [], "tools"))
    translation, items = reader.out, input_items(fields)
    if instructions := optional(fields, "instructions", str):
        translation.add({"role": "system", "content": instructions}, TOP_LEVEL)
    read_each(items, "input", reader.item)
    reasoning = optional(fields, "reasoning", dict) or {}
    translation.set(
        model=fields.get("model"),
        tools=reader.tools or None,
        tool_choice=_tool_choice(fields.get("tool_choice")) if reader.tools else None,
        response_format=STRUCTURED_OUTPUT if _has_output_format(fields) else None,
        max_tokens=fields.get("max_output_tokens"),
        reasoning_effort=optional(reasoning, "effort", str, "reasoning."),
        chat_template_kwargs=fields.get("chat_template_kwargs"),
    )
    if items and _is_unfinished(items[-1]):
        translation.set(add_generation_prompt=False, continue_final_message=True)
    return translation


def input_items(fields: Mapping[str, Any]) -> list[Json]:
    given = fields.get("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list):
        raise must_be("input", "a string or an array of items")
    return given


def _tool_choice(choice: object) -> object:
    match choice:
        case {"name": name}:
            return named_choice(name)
        case {"mode": mode, "tools": list(tools)}:
            named = [named_choice(tool.get("name")) for tool in tools if isinstance(tool, dict)]
            return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": named}}
    return choice


def _has_output_format(fields: Mapping[str, Any]) -> bool:
    wanted = (optional(fields, "text", dict) or {}).get("format")
    return wanted not in (None, {"type": "text"}) or fields.get("structured_outputs") is not None


def _is_unfinished(item: Json) -> bool:
    continuable = item.get("type", "message") in ("message", "reasoning")
    return continuable and item.get("status") in ("in_progress", "incomplete")


class _Reader:
    def __init__(self, tools: list[Json]) -> None:
        self.out = Translation("input_text")
        self.tools = tools
        self._positions: dict[str, int] = {}
        for position, tool in enumerate(tools):
            self._positions.setdefault(tool["function"]["name"], position)

    def item(self, index: int, item: Json) -> None:
        kind = item.get("type", "message")
        if kind in CALLS:
            self._reply(index, item, None).message.setdefault("tool_calls", []).append(_call(item))
            self.out.exact &= kind != "tool_search_call"
        elif kind == "reasoning":
            thought = _first_text(item, "content" if item.get("content") else "summary")
            self._reply(index, item, "reasoning").message["reasoning"] = thought
        elif kind in _RESULTS:
            call_id = required(item.get("call_id"), str, ".call_id")
            self._add({"role": "tool", "tool_call_id": call_id}, index, item, "output")
        elif kind == "tool_search_output":
            self._search_result(index, item)
        elif kind == "additional_tools":
            self._more_tools(index, item)
        elif kind in ("compaction", "compaction_trigger"):
            raise compaction_refused(f"input[{index}]")
        elif kind != "message":
            raise must_be(".type", "a message, reasoning, a call of a client's tool, or its output")
        elif item.get("role") == "assistant":
            source = self._reply(index, item, "content")
            source.message["content"] = _first_text(item, "content")
            source.parts = item["content"][:1] if isinstance(item.get("content"), list) else []
        else:
            seen = {key: item[key] for key in _SEEN_BY_TEMPLATES if key in item}
            role = required(item.get("role"), str, ".role")
            self._add({"role": role, **seen}, index, item, "content")

    def _reply(self, index: int, item: Json, key: str | None) -> MessageSource:
        """Add an item to the last assistant message, or to a new one if that has `key` already."""
        source = self.out.sources[-1] if self.out.sources else None
        if not source or source.message["role"] != "assistant" or key in source.message:
            source = self.out.add({"role": "assistant"}, index)
        source.others.append(item)
        return source

    def _add(self, message: Json, index: int, item: Json, key: str) -> None:
        content = item.get(key)
        parts: list[Json] = []
        if not isinstance(content, str):
            read_each(content, f".{key}", lambda _, part: parts.append(part))
            # One text renders alike as a part and as a string, and so it must be cut alike.
            if message["role"] != "system" and len(parts) == 1 and _is_plain_text(parts[0]):
                content = parts[0]["text"]
        self.out.add({**message, "content": content}, index, parts).others = [item]
        self.out.copy_pool_mark(item, -1)

    def _search_result(self, index: int, item: Json) -> None:
        self.out.exact = False
        loaded = read_tools(item.get("tools") or [], ".tools")
        text = "\n".join([as_json({**tool["function"], "type": "function"}) for tool in loaded])
        call_id = optional(item, "call_id", str, ".") or ""
        result = {"role": "tool", "tool_call_id": call_id, "content": text}
        self.out.add(result, index).others = [item]

    def _more_tools(self, index: int, item: Json) -> None:
        self.out.exact = False
        self.out.unrendered.append(index)
        for tool in read_tools(item.get("tools"), ".tools"):
            position = self._positions.setdefault(tool["function"]["name"], len(self.tools))
            self.tools[position : position + 1] = [tool]


def _is_plain_text(part: Json) -> bool:
    return len(part) == 2 and part.get("type") == "input_text" and isinstance(part.get("text"), str)


def _first_text(item: Json, key: str) -> str:
    """vLLM reads only the first part of a reply or of reasoning."""
    content = item.get(key) or ""
    if isinstance(content, str):
        return content
    first = required(required(content, list, f".{key}")[0], dict, f".{key}[0]")
    return optional(first, "text", str, f".{key}[0].") or ""


def _call(item: Json) -> Json:
    call_id, arguments = optional(item, "call_id", str, "."), item.get("arguments")
    if item["type"] == "tool_search_call":
        text = arguments if isinstance(arguments, str) else as_json(arguments or {})
        return chat_call(call_id, SEARCH, text)
    name = required(item.get("name"), str, ".name")
    if item["type"] == "custom_tool_call":
        return chat_call(call_id, name, as_json({"input": item.get("input") or ""}))
    name = full_name(optional(item, "namespace", str, "."), name)
    return chat_call(call_id, name, required(arguments, str, ".arguments"))
