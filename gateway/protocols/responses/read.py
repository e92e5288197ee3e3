"""A Responses request is read as the chat request that vLLM makes of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from budget.serving import ERROR_KEY, POOL_MARK, Json, must_be, optional, required
from gateway.protocols.compaction import compaction_refused
from gateway.protocols.reader import EntryReader, read_each
from gateway.protocols.responses.tools import SEARCH, ToolReader, full_name
from gateway.protocols.translation import (
    STRUCTURED_OUTPUT,
    MessageSource,
    Translation,
    as_json,
    chat_call,
    named_choice,
)
from gateway.request.context import RequestContext
from gateway.workers.version import Release

_LATER_PARTS = "vLLM drops all parts but the first of a past reply or of its reasoning."
_RESULTS = ("function_call_output", "custom_tool_call_output")
_SEEN_BY_TEMPLATES = ("name", "task", "tools")


def read_responses(
    fields: Mapping[str, Any], release: Release | None = None, context: RequestContext | None = None
) -> Translation:
    """Translate a request as this release of vLLM does, or else as the newest does."""
    tool_reader, items = ToolReader(release), input_items(fields)
    declared = tool_reader.read(fields.get("tools") or [], "tools")
    translation = _Reader(release).translate(items, context)
    translation.open_with(optional(fields, "instructions", str) or "", [])
    translation.exact &= tool_reader.exact
    tools = _with_more_tools(declared, [tool for _, tool in translation.deferred])
    reasoning = optional(fields, "reasoning", dict) or {}
    translation.set(
        model=fields.get("model"),
        tools=tools or None,
        tool_choice=_tool_choice(fields.get("tool_choice")) if tools else None,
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


def _with_more_tools(declared: list[Json], more: list[Json]) -> list[Json]:
    """A later tool takes the place of the first one with its name."""
    tools, positions = list(declared), dict[str, int]()
    for position, tool in enumerate(tools):
        positions.setdefault(tool["function"]["name"], position)
    for tool in more:
        position = positions.setdefault(tool["function"]["name"], len(tools))
        tools[position : position + 1] = [tool]
    return tools


@dataclass(frozen=True, slots=True)
class _Reader(EntryReader):
    param, text_type = "input", "input_text"
    release: Release | None

    def read(self, out: Translation, index: int, entry: Json) -> None:
        kind = required(entry.get("type", "message"), str, ".type")
        if kind == "reasoning":
            thought = _first_text(out, entry, "content" if entry.get("content") else "summary")
            _reply(out, index, entry, "reasoning").message["reasoning"] = thought
        elif kind in _RESULTS:
            call_id = optional(entry, "call_id", str, ".")
            flag = {ERROR_KEY: True} if entry.get("status") in ("incomplete", "failed") else {}
            _add(out, {"role": "tool", "tool_call_id": call_id, **flag}, index, entry, "output")
        elif kind == "tool_search_output":
            self._search_result(out, index, entry)
        elif kind == "additional_tools":
            out.exact = False
            out.unrendered.append(index)
            tools = ToolReader(self.release).read(entry.get("tools"), ".tools")
            out.deferred += [(index, tool) for tool in tools]
        elif kind in ("compaction", "compaction_trigger"):
            raise compaction_refused(f"input[{index}]")
        elif kind == "item_reference":
            raise must_be("", "the item itself, since a reference to one cannot be counted")
        elif kind == "agent_message":
            _add(out, {"role": "user"}, index, {**entry, "content": _agent_parts(entry)}, "content")
            out.sources[-1].others = [entry]
        elif kind != "message":
            call = self._call(out, kind, entry)
            _reply(out, index, entry, None).message.setdefault("tool_calls", []).append(call)
        elif entry.get("role") == "assistant":
            source = _reply(out, index, entry, "content")
            source.message["content"] = _first_text(out, entry, "content")
            source.parts = entry["content"][:1] if isinstance(entry.get("content"), list) else []
        else:
            seen = {key: entry[key] for key in _SEEN_BY_TEMPLATES if key in entry}
            role = required(entry.get("role"), str, ".role")
            _add(out, {"role": role, **seen}, index, entry, "content")

    def _search_result(self, out: Translation, index: int, item: Json) -> None:
        out.exact = False
        loaded = ToolReader(self.release).read(item.get("tools") or [], ".tools")
        text = "\n".join([as_json({**tool["function"], "type": "function"}) for tool in loaded])
        call_id = optional(item, "call_id", str, ".") or ""
        out.add({"role": "tool", "tool_call_id": call_id, "content": text}, index).others = [item]

    def _call(self, out: Translation, kind: str, item: Json) -> Json:
        """An item of an unknown type counts as a call, which a cut keeps whole or drops whole."""
        call_id, arguments = optional(item, "call_id", str, "."), item.get("arguments")
        if kind in ("function_call", "custom_tool_call"):
            name = required(item.get("name"), str, ".name")
            namespace = optional(item, "namespace", str, ".")
            if kind == "function_call":
                arguments = required(arguments, str, ".arguments")
                return chat_call(call_id, full_name(namespace, name), arguments)
            tool_reader = ToolReader(self.release)
            name = tool_reader.custom_name(namespace, name)
            out.exact &= tool_reader.exact
            return chat_call(call_id, name, as_json({"input": item.get("input") or ""}))
        out.exact = False
        if kind == "tool_search_call":
            text = arguments if isinstance(arguments, str) else as_json(arguments or {})
            return chat_call(call_id, SEARCH, text)
        return chat_call(call_id, kind, as_json(item))


def _reply(out: Translation, index: int, item: Json, key: str | None) -> MessageSource:
    """Add an item to the last assistant message, or to a new one if that has `key` already."""
    last = out.sources[-1].message
    is_new = last["role"] != "assistant" or key in last
    source = out.add({"role": "assistant"}, index) if is_new else out.reopen_last()
    source.others.append(item)
    return source


def _add(out: Translation, message: Json, index: int, item: Json, key: str) -> None:
    content = item.get(key)
    parts: list[Json] = []
    if not isinstance(content, str):
        read_each(content, f".{key}", lambda _, part: parts.append(part))
        # One text renders alike as a part and as a string, and so it must be cut alike.
        if message["role"] != "system" and len(parts) == 1 and _is_plain_text(parts[0]):
            content = parts[0]["text"]
    out.add({**message, "content": content}, index, parts).others = [item]
    out.copy_pool_mark(item, -1)


def _first_text(out: Translation, item: Json, key: str) -> str:
    """vLLM reads only the first part of a reply or of reasoning."""
    content = item.get(key) or ""
    if isinstance(content, str):
        return content
    first, *later = required(content, list, f".{key}")
    if later:
        out.warn(_LATER_PARTS)
    return optional(required(first, dict, f".{key}[0]"), "text", str, f".{key}[0].") or ""


def _is_plain_text(part: Json) -> bool:
    return len(part) == 2 and part.get("type") == "input_text" and isinstance(part.get("text"), str)


def _agent_parts(item: Json) -> list[Json]:
    """Return the content of a message from another agent, with adjacent texts joined."""
    given: list[Json] = []
    read_each(item.get("content"), ".content", lambda _, part: given.append(part))
    parts: list[Json] = []
    for is_text, run in groupby(given, lambda part: _agent_text(part) is not None):
        group = list(run)
        if is_text:
            text = "".join([_agent_text(part) or "" for part in group])
            mark = next(({POOL_MARK: p[POOL_MARK]} for p in group if POOL_MARK in p), {})
            group = [{"type": "input_text", "text": text, **mark}]
        parts += group
    return parts


def _agent_text(part: Json) -> str | None:
    """Clients put plain text into `encrypted_content`, for any provider but OpenAI."""
    match part:
        case {"type": "input_text", "text": str(text)}:
            return text
        case {"type": "encrypted_content", "encrypted_content": str(text)}:
            return text
    return None
