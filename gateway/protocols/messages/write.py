"""A fitted chat request is written back as the Messages request that it came from."""

from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

from budget.serving import Json
from gateway.protocols.messages.read import TOOL_CHANGES, changed_tool_name
from gateway.protocols.translation import (
    TOP_LEVEL,
    MessageSource,
    SourcedMessage,
    ToolEdits,
    Translation,
)


def write_messages(
    fields: Mapping[str, Any], translation: Translation, fitted: Mapping[str, Any]
) -> Json:
    written, given = dict(fields), fields["messages"]
    messages: list[Json] = []
    changing = [index for index, block in translation.deferred if block["type"] in TOOL_CHANGES]
    for index, group in translation.by_entry(fitted["messages"], changing):
        if index == TOP_LEVEL:
            if not translation.is_untouched(index, group):
                written["system"] = _content(translation, group[0], fields.get("system"))
                given = _without_merged_text(given, translation.unrendered)
        elif index is not None and translation.is_untouched(index, group):
            messages.append(given[index])
        elif index is not None and not group:  # its text was cut, and its tools are still in use
            messages.append({**given[index], "content": _tool_changes(given[index]["content"])})
        else:
            messages += _entries(translation, group, {} if index is None else given[index])
    if edits := translation.tool_edits(fitted):
        messages = [_with_tool_changes(message, edits) for message in messages]
        written["tools"] = list(_tools(fields.get("tools") or [], edits))
        if not fitted.get("tools"):  # vLLM refuses a choice among none
            written = {k: v for k, v in written.items() if k not in ("tools", "tool_choice")}
    return written | {"messages": messages}


def _without_merged_text(given: list[Json], unrendered: list[int]) -> list[Json]:
    """Empty the later system messages, whose text the edited system prompt already holds."""
    messages = list(given)
    for index in unrendered:
        if given[index]["role"] == "system":
            messages[index] = {**given[index], "content": _tool_changes(given[index]["content"])}
    return messages


def _tool_changes(content: object) -> list[Json]:
    blocks = content if isinstance(content, list) else []
    return [block for block in blocks if block.get("type") in TOOL_CHANGES]


def _entries(translation: Translation, group: list[SourcedMessage], given: Json) -> list[Json]:
    """Rebuild one client message. vLLM puts tool results first, so only they can be joined."""
    entries: list[Json] = []
    joinable = False
    for message, source in group:
        is_result = message["role"] == "tool"
        if source and is_result:
            content: Any = [_result(translation, message, source)]
        else:
            content = _content(translation, (message, source), given.get("content"))
        if joinable and isinstance(content, list):
            entries[-1]["content"] += content
        else:
            role = "user" if is_result else message["role"]
            entries.append({**given, "role": role, "content": content})
        joinable = is_result
    return entries


def _content(translation: Translation, pair: SourcedMessage, given: object) -> str | list[Json]:
    message, source = pair
    if isinstance(text := message.get("content"), str) and not isinstance(given, list):
        return text
    blocks = translation.parts(message, source)
    if message["role"] == "system":
        return blocks + _tool_changes(given)
    others = source.others if source else []
    calls = [block for block in others if block["type"] == "tool_use"]
    calls = list(map(_call, calls, message.get("tool_calls", ())))
    gone = ("tool_use",) if "reasoning" in message else ("tool_use", "thinking")
    rest = [block for block in others if block["type"] not in gone]
    if message["role"] == "user" and not blocks:
        return ""  # vLLM would leave out a user message without a block
    return rest + blocks + calls


def _call(block: Json, call: Json) -> Json:
    """Only the client's own `clear_tool_inputs` changes a call, and it empties the input."""
    return {**block, "input": {}} if call["function"]["arguments"] == "{}" else block


def _result(translation: Translation, message: Json, source: MessageSource) -> Json:
    """Rebuild a tool result without its images, which are the next message and may be cut."""
    (block,) = source.others
    given = block.get("content")
    if not isinstance(given, list):
        return block if message is source.message else {**block, "content": message["content"]}
    known = ("text", "image", "tool_reference")
    unknown = [item for item in given if item.get("type") not in known]
    return {**block, "content": translation.parts(message, source) + unknown}


def _tools(given: list[Json], edits: ToolEdits) -> Iterator[Json]:
    for tool in edits.ordered(given, itemgetter("name")):
        if tool["name"] not in edits.changed:
            yield tool
        elif function := edits.changed[tool["name"]]:
            schema = function.get("parameters") or {}
            yield {**tool, "description": function.get("description"), "input_schema": schema}


def _with_tool_changes(message: Json, edits: ToolEdits) -> Json:
    if message["role"] != "system" or isinstance(message["content"], str):
        return message
    blocks, changed = [], edits.changed
    for block in message["content"]:
        if block.get("type") not in TOOL_CHANGES or changed_tool_name(block) not in changed:
            blocks.append(block)
        elif definition := block["tool"].get("definition"):
            kept = _tools([definition], edits)
            blocks += [{**block, "tool": {**block["tool"], "definition": tool}} for tool in kept]
        elif changed[changed_tool_name(block)]:
            blocks.append(block)
    return {**message, "content": blocks}
