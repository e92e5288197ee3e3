"""A Messages request is read as the chat request that vLLM makes of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from budget.serving import BILLING_HEADER, ERROR_KEY, Json, must_be, optional, required
from gateway.protocols.messages.documents import DROPPED
from gateway.protocols.reader import EntryReader, read_each
from gateway.protocols.translation import (
    STRUCTURED_OUTPUT,
    Translation,
    as_json,
    chat_call,
    chat_tool,
    named_choice,
)
from gateway.request.context import RequestContext

TOOL_CHANGES = ("tool_addition", "tool_removal")
_UNRENDERED = ("text", "image", "thinking", "tool_use", "redacted_thinking", "tool_reference")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def read_messages(
    fields: Mapping[str, Any],
    *,
    merge_system: bool | None,
    effort: str | None,
    context: RequestContext | None = None,
) -> Translation:
    """Translate a request. `merge_system` joins the system messages; a given `effort` wins.

    If `merge_system` is None, later system messages stay in place and make the count an estimate.
    """
    translation = _Reader(merge_system).translate(fields.get("messages"), context)
    tool_changes = _add_system(translation, fields.get("system"))
    output = optional(fields, "output_config", dict) or {}
    translation.set(
        model=fields.get("model"),
        tools=_tools(fields, tool_changes) or None,
        tool_choice=_tool_choice(optional(fields, "tool_choice", dict) or {}),
        max_tokens=fields.get("max_tokens"),
        response_format=STRUCTURED_OUTPUT if output.get("format") else None,
        reasoning_effort=effort or optional(output, "effort", str, "output_config."),
        chat_template_kwargs=fields.get("chat_template_kwargs"),
    )
    return translation


def changed_tool_name(block: Json) -> str:
    tool = required(block.get("tool"), dict, ".tool")
    named = optional(tool, "definition", dict, ".tool.") or tool
    return required(named.get("name"), str, ".tool.name")


@dataclass(frozen=True, slots=True)
class _Reader(EntryReader):
    param, text_type = "messages", "text"
    merge_system: bool | None

    def read(self, out: Translation, index: int, entry: Json) -> None:
        role, content = entry.get("role"), entry.get("content")
        made = len(out.sources)
        if role == "system":
            self._later_system(out, index, content)
        elif role not in ("user", "assistant"):
            raise must_be(".role", "user, assistant or system")
        elif isinstance(content, str):
            out.add({"role": role, "content": content}, index)
        else:
            _Blocks(out, index, role).read(content)
        if len(out.sources) == made:
            out.unrendered.append(index)
        out.copy_pool_mark(entry, made)

    def _later_system(self, out: Translation, index: int, content: object) -> None:
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        texts, tool_changes = _instructions(out, blocks, ".content")
        deferred = tool_changes + texts if self.merge_system else tool_changes
        out.deferred += [(index, block) for block in deferred]
        if texts and not self.merge_system:
            out.exact &= self.merge_system is not None
            out.add({"role": "system", "content": _join(out, texts)}, index, texts)


def _add_system(out: Translation, system: object) -> list[Json]:
    """Add the system prompt with what is merged into it, and return all changes of tools."""
    blocks = [] if system is None or isinstance(system, str) else system
    parts, tool_changes = _instructions(out, blocks, "system")
    texts = [{"text": system}] if isinstance(system, str) else parts
    merged = [block for _, block in out.deferred if block["type"] == "text"]
    out.open_with(_join(out, texts + merged), parts)
    return tool_changes + [block for _, block in out.deferred if block["type"] in TOOL_CHANGES]


def _join(out: Translation, blocks: list[Json]) -> str:
    texts = [block["text"] for block in blocks]
    out.joined[joined := "".join(texts)] = texts
    return joined


def _instructions(out: Translation, blocks: object, param: str) -> tuple[list[Json], list[Json]]:
    """Return the blocks that the model reads, and those that change its tools."""
    texts, tool_changes = [], []

    def read(_: int, block: Json) -> None:
        if block.get("type") in TOOL_CHANGES:
            changed_tool_name(block)  # a fault is reported with this block's path
            tool_changes.append(block)
        elif block.get("type") == "text":
            text = optional(block, "text", str, ".")
            if text and not text.startswith(BILLING_HEADER):
                texts.append(block)
        else:
            out.exact = False

    read_each(blocks, param, read)
    return texts, tool_changes


class _Blocks:
    """A message's tool results become messages of their own, placed first."""

    __slots__ = ("_content", "_index", "_message", "_others", "_out", "_parts", "_role")

    def __init__(self, out: Translation, index: int, role: str) -> None:
        self._out, self._index, self._role = out, index, role
        self._message: Json = {"role": role}
        self._content: list[Json] = []
        self._parts: list[Json] = []
        self._others: list[Json] = []

    def read(self, blocks: object) -> None:
        read_each(blocks, ".content", self._block)
        content = self._content
        if len(content) == 1 and content[0]["type"] == "text":
            self._message["content"] = content[0]["text"]
        elif content:
            self._message["content"] = content
        if content or self._role == "assistant":
            self._out.add(self._message, self._index, self._parts).others = self._others

    def _block(self, _: int, block: Json) -> None:
        kind, message = block.get("type"), self._message
        replying = self._role == "assistant"
        if kind == "tool_result" and not replying:
            self._result(block)
        elif kind == "tool_use" and replying:
            self._others.append(block)
            name = optional(block, "name", str, ".") or ""
            arguments = as_json(optional(block, "input", dict, ".") or {})
            call = chat_call(optional(block, "id", str, "."), name, arguments)
            message.setdefault("tool_calls", []).append(call)
        elif part := _part(required(kind, str, ".type"), block):
            self._content.append(part)
            self._parts.append(block)
        else:
            self._others.append(block)
            if replying and kind == "thinking" and block.get("thinking") is not None:
                thought = required(block["thinking"], str, ".thinking")
                message["reasoning"] = message.get("reasoning", "") + thought

    def _result(self, block: Json) -> None:
        content = block.get("content") or ""
        parts: list[Json] = []
        images: list[Json] = []
        if not isinstance(content, str):
            content, parts, images = self._result_items(content)
        call_id = optional(block, "tool_use_id", str, ".") or ""
        result: Json = {"role": "tool", "tool_call_id": call_id, "content": content}
        result |= {ERROR_KEY: True} if block.get("is_error") is True else {}
        self._out.add(result, self._index, parts).others = [block]
        self._out.copy_pool_mark(block, -1)
        if images:
            shown = [_image(image.get("source") or {}) for image in images]
            self._out.add({"role": "user", "content": shown}, self._index, images)
            self._out.copy_pool_mark(block, -1)

    def _result_items(self, items: object) -> tuple[str | list[Json], list[Json], list[Json]]:
        """Return a result's chat content, the client's parts for it, and its images."""
        found: dict[str, list[Json]] = {"text": [], "image": [], "tool_reference": []}

        def sort(_: int, item: Json) -> None:
            optional(item, "text", str, ".")
            optional(item, "source", dict, ".")
            if (kind := optional(item, "type", str, ".")) in found:
                found[kind].append(item)
            else:
                self._out.exact = False  # a later vLLM may render it
                self._out.warn(DROPPED)

        read_each(items, ".content", sort)
        text = "\n".join([item.get("text") or "" for item in found["text"]])
        if not (references := [item for item in found["tool_reference"] if _referred(item)]):
            return text, found["text"], found["image"]
        self._out.exact = False
        texts = [{"type": "text", "text": text}] if text else []
        content = [{"type": "tool_reference", "name": _referred(r)} for r in references] + texts
        return content, references + texts, found["image"]


def _part(kind: str, block: Json) -> Json | None:
    if kind == "text" and (text := optional(block, "text", str, ".")):
        return {"type": "text", "text": text}
    if kind == "image" and (source := optional(block, "source", dict, ".")):
        return _image(source)
    if kind == "tool_result":
        return {"type": "text", "text": f"Tool result: {block.get('content') or ''}"}
    # A kind that a later vLLM may render counts like an image, so the count is inexact.
    return None if kind in _UNRENDERED else block


def _image(source: Json) -> Json:
    if source.get("type") == "url":
        url = source.get("url", "")
    else:
        url = f"data:{source.get('media_type', 'image/jpeg')};base64,{source.get('data', '')}"
    return {"type": "image_url", "image_url": {"url": url}}


def _referred(item: Json) -> Any:
    return item.get("tool_name") or item.get("name")


def _tools(fields: Mapping[str, Any], changes: list[Json]) -> list[Json]:
    """Return the tools that are in effect at the end of the conversation."""
    tools: list[Json] = []
    read_each(fields.get("tools") or [], "tools", lambda _, tool: tools.append(_tool(tool)))
    if not changes:
        return tools
    by_name, removed = {tool["function"]["name"]: tool for tool in tools}, set()
    for block in changes:
        name = changed_tool_name(block)
        if block["type"] == "tool_removal":
            removed.add(name)
            continue
        removed.discard(name)
        if definition := block["tool"].get("definition"):
            by_name[name] = _tool(definition)
        elif name in by_name:
            by_name[name]["function"].pop("defer_loading", None)
    return [tool for name, tool in by_name.items() if name not in removed]


def _tool(tool: Json) -> Json:
    schema = optional(tool, "input_schema", dict, ".")
    if schema is not None and "type" not in schema:
        schema = {**schema, "type": "object"}
    return chat_tool(required(tool.get("name"), str, ".name"), tool, schema)


def _tool_choice(choice: Json) -> Json | str | None:
    kind = optional(choice, "type", str, "tool_choice.")
    return named_choice(choice.get("name")) if kind == "tool" else _CHOICES.get(kind or "")
