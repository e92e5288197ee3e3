"""Messages are checked, and rebuilt as a chat template receives them in vLLM."""

import json
from collections.abc import Sequence

import msgspec

from budget.counting.media import MediaParts
from budget.counting.shapes import Json, must_be, optional, rebuild_each, required
from budget.messages import SYSTEM_ROLES, TEXT_FIELDS

MAX_ITEMS = 50_000
BILLING_HEADER = "x-anthropic-billing-header"
_MEDIA_FIELDS = frozenset(
    {"image_url", "image_pil", "audio_url", "input_audio", "video_url"}
    | {"image_embeds", "audio_embeds", "video_embeds", "prompt_embeds"}
)
# A text part keeps only the keys that no kind of part defines.
_PART_FIELDS = _MEDIA_FIELDS.union(
    TEXT_FIELDS.values(), ("type", "uuid", "name", "data", "file", "closed")
)


def template_messages(messages: object, media: MediaParts, *, as_parts: bool) -> list[Json]:
    """Returns the rebuilt messages. `as_parts` keeps content as a list, for templates that loop."""
    if not isinstance(messages, list) or not messages:
        raise must_be("messages", "an array of at least one message")
    if len(messages) > MAX_ITEMS or item_count(messages) > MAX_ITEMS:
        raise must_be("messages", f"within the limit of {MAX_ITEMS} messages, parts and tool calls")
    return rebuild_each(
        messages, lambda given: template_message(given, media, as_parts), "messages"
    )


def item_count(messages: Sequence[object]) -> int:
    """Returns the number of messages, parts and tool calls."""
    objects = (message for message in messages if isinstance(message, dict))
    lengths = [len(value) for m in objects for value in m.values() if type(value) is list]
    return len(messages) + sum(lengths)


def without_developer(messages: list[Json]) -> list[Json]:
    """Merges all instructions into one system message, for a template with no developer role."""
    if "developer" not in [message["role"] for message in messages]:
        return messages
    instructions = [m for m in messages if m["role"] in SYSTEM_ROLES]
    others = [m for m in messages if m["role"] not in SYSTEM_ROLES]
    if instructions[-1] is messages[0]:
        only = {key: value for key, value in messages[0].items() if key != "tools"}
        return [only | {"role": "system"}, *others]
    texts = [_joined(message["content"]) for message in instructions]
    return [{"role": "system", "content": "\n\n".join(filter(None, texts))}, *others]


def _joined(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join([part["text"] for part in content if "text" in part])


def template_message(given: object, media: MediaParts, as_parts: bool) -> Json:
    message = required(given, dict, "")
    role, content = required(message.get("role"), str, ".role"), message.get("content")
    if role == "assistant" and content in (None, "", []):
        content = optional(message, "refusal", str, ".") or content
    if as_parts or role == "system" or not isinstance(content, str):
        content = _content(content, role, media, as_parts)
    rebuilt: Json = {"role": role, "content": content}
    if len(message) == 2 and "content" in message:
        return rebuilt

    if calls := optional(message, "tool_calls", list, "."):
        checked = rebuild_each(calls, _tool_call, ".tool_calls")
        if role == "assistant":
            rebuilt["tool_calls"] = checked
    call_id = optional(message, "tool_call_id", str, ".")
    if role == "tool":
        if "tool_call_id" in message:
            rebuilt["tool_call_id"] = call_id
    elif role == "assistant" and ("reasoning" in message or "reasoning_content" in message):
        older = optional(message, "reasoning_content", str, ".")
        newer = optional(message, "reasoning", str, ".")
        if (thought := older if newer is None else newer) is not None:
            rebuilt = {"thinking": thought, **rebuilt}
            rebuilt["reasoning"] = rebuilt["reasoning_content"] = thought
    for key in ("name", "task"):
        if key in message and isinstance(message[key], str):
            rebuilt[key] = message[key]
    if role == "developer" and (tools := optional(message, "tools", list, ".")) is not None:
        rebuilt["tools"] = tools
    return rebuilt


def _content(content: object, role: str, media: MediaParts, as_parts: bool) -> str | list[Json]:
    if content is None:
        content = []
    elif isinstance(content, str):
        content = [content]
    if not isinstance(content, list):
        raise must_be(".content", "a string, an array of parts or null")
    parts = []
    checked = rebuild_each(content, lambda given: _part(given, media), ".content")
    for given, part in zip(content, checked, strict=True):
        is_text = isinstance(given, str) or given.get("type") == "text"
        if part and is_text and role == "system" and part["text"].startswith(BILLING_HEADER):
            rest = part["text"].partition("\n")[2]
            part = part | {"text": rest} if rest else None
        if part:
            parts.append(part)
    if not as_parts:
        return "\n".join(filter(None, [part.get("text", part.get("name")) for part in parts]))
    if role == "tool" and all(part["type"] == "text" for part in parts):
        return _joined(parts)
    return parts


def _part(part: object, media: MediaParts) -> Json | None:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not isinstance(part, dict):
        raise must_be("", "an object or a string")
    kind = optional(part, "type", str, ".")
    if kind in TEXT_FIELDS and (part.get("uuid") is None or _MEDIA_FIELDS.isdisjoint(part)):
        text = optional(part, TEXT_FIELDS[kind], str, ".")
        extras = {key: value for key, value in part.items() if key not in _PART_FIELDS}
        return None if text is None else {"type": "text", "text": text, **extras}
    if kind == "tool_reference":
        return {"type": kind, "name": required(part.get("name"), str, ".name")}
    if kind is None and _MEDIA_FIELDS.isdisjoint(part):
        raise must_be(".type", "a string")
    return {"type": "text", "text": media.marker(part)}


def _tool_call(given: object) -> Json:
    call = required(given, dict, "")
    if call.get("type", "function") != "function":
        raise must_be(".type", '"function"')
    function = required(call.get("function"), dict, ".function")
    name = required(function.get("name"), str, ".function.name")
    return {
        "id": optional(call, "id", str, ".") or "",
        "function": {"arguments": _arguments(function.get("arguments")), "name": name},
        "type": "function",
    }


def _arguments(arguments: object) -> Json:
    """Parses a call's arguments. Broken ones become empty, so that they do not fail later turns."""
    if isinstance(arguments, str):
        try:
            try:
                arguments = msgspec.json.decode(arguments)
            except ValueError:  # the standard parser, which is vLLM's, also takes NaN and the like
                arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            return {}
    return arguments if isinstance(arguments, dict) else {}
