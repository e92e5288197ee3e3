"""A fitted chat request is written back as the Responses request that it came from."""

from collections.abc import Iterator, Mapping
from typing import Any

from budget.serving import Json
from gateway.protocols.responses.read import input_items
from gateway.protocols.responses.tools import write_tools
from gateway.protocols.translation import TOP_LEVEL, MessageSource, ToolEdits, Translation


def write_responses(
    fields: Mapping[str, Any], translation: Translation, fitted: Mapping[str, Any]
) -> Json:
    written, given = dict(fields), input_items(fields)
    edits = translation.tool_edits(fitted)
    items: list[Json] = []
    for index, group in translation.by_entry(fitted["messages"]):
        if index == TOP_LEVEL:
            written["instructions"] = group[0][0]["content"]
        elif index is not None and not group:
            items.append(_with_tools(given[index], edits))
        else:
            items += [item for pair in group for item in _items(translation, *pair)]
    return _with_tools(written, edits) | {"input": items}


def _with_tools(holder: Json, edits: ToolEdits | None) -> Json:
    if not edits or not holder.get("tools"):
        return holder
    return {**holder, "tools": list(write_tools(holder["tools"], edits))}


def _items(translation: Translation, message: Json, source: MessageSource | None) -> list[Json]:
    if source is None:
        item = {"type": "message", "role": message["role"]}
        return [_with_content(translation, item, "content", message, None)]
    if message is source.message:
        return source.others
    if message["role"] == "assistant":
        return list(_reply(translation, message, source)) or [{"role": "assistant", "content": ""}]
    (item,) = source.others
    if item.get("type") == "tool_search_output":
        item = {"type": "function_call_output", "call_id": message["tool_call_id"]}
    elif item.get("type") == "agent_message":  # the worker makes the same of it
        item = {"type": "message", "role": "user"}
    key = "output" if message["role"] == "tool" else "content"
    return [_with_content(translation, item, key, message, source)]


def _reply(translation: Translation, message: Json, source: MessageSource) -> Iterator[Json]:
    for item in source.others:
        if (kind := item.get("type", "message")) != "message":
            if ("reasoning" if kind == "reasoning" else "tool_calls") in message:
                yield item
        elif message.get("content") is source.message["content"]:
            yield item
        elif source.parts:
            yield {**item, "content": [{**source.parts[0], "text": message.get("content") or ""}]}
        else:
            yield {**item, "content": message.get("content") or ""}


def _with_content(
    translation: Translation, item: Json, key: str, message: Json, source: MessageSource | None
) -> Json:
    content = message.get("content") or ""
    if content and (isinstance(content, list) or isinstance(item.get(key), list)):
        content = translation.parts(message, source)
    return {**item, key: content}
