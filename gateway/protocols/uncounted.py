"""A body may hold text or tools that vLLM never shows the model, and that no count includes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from budget.serving import POOL_MARK, Json, text_field
from gateway.protocols.chat import CHAT
from gateway.protocols.detect import indexed_objects
from gateway.protocols.messages.documents import document_blocks
from gateway.protocols.messages.protocol import MESSAGES
from gateway.protocols.protocol import ApiProtocol, Fields
from gateway.protocols.responses.protocol import RESPONSES
from gateway.protocols.responses.tools import ToolReader

MAX_WARNINGS = 20
_MAX_NAME_CHARS = 64
_ROLES = ("system", "developer", "user", "assistant", "tool")
_PROMPT_FIELDS = {
    CHAT: {"messages", "tools", "documents"},
    MESSAGES: {"messages", "tools", "system"},
    RESPONSES: {"input", "tools", "instructions"},
}
_MEANT_AS_PROMPT = {"functions", "prompt", "previous_response_id"}.union(*_PROMPT_FIELDS.values())
_OPTIONS = {
    *("model", "metadata", "client_metadata", "user", "stop", "stop_sequences", "bad_words"),
    *("response_format", "structured_outputs", "output_config", "text", "prediction"),
    *("chat_template_kwargs", "context_management", "cache_salt"),
}
"""These may hold prose, but nobody expects it in the prompt."""
_LABELS = {"role", "type", "id", "name", "status", "tool_call_id", "cache_control", POOL_MARK}
_OF_REPLIES = {"tool_calls", "reasoning", "reasoning_content", "refusal"}


@dataclass(frozen=True, slots=True)
class Uncounted:
    place: str
    cause: str
    """The cause is the same wherever the same mistake is made."""

    def __str__(self) -> str:
        return f"{self.place} is not counted: {self.cause}."


def uncounted(fields: Fields, protocol: ApiProtocol) -> list[Uncounted]:
    """Return the first place of each kind of text that is left out of a valid request's count."""
    first: dict[str, Uncounted] = {}
    for found in _search(fields, protocol):
        if len(first) == MAX_WARNINGS:
            break
        first.setdefault(found.cause, found)
    return list(first.values())


def _search(fields: Fields, protocol: ApiProtocol) -> Iterator[Uncounted]:
    for name, value in fields.items():
        if name in _PROMPT_FIELDS[protocol] or name in _OPTIONS or not value:
            continue
        if name == "previous_response_id":
            yield Uncounted(f"The history behind {name}", "only its worker has it")
        elif name in _MEANT_AS_PROMPT or any(map(_is_prose, _strings(value))):
            name = name[:_MAX_NAME_CHARS]
            yield Uncounted(name, f"{protocol.path} puts no `{name}` into the prompt")
    for index, tool in indexed_objects(fields.get("tools")):
        if protocol is RESPONSES and not ToolReader().read([tool], "tools"):
            yield Uncounted(f"tools[{index}]", "vLLM does not show the model tools of this type")
    key = protocol.entries_field
    for index, entry in indexed_objects(fields.get(key)):
        place = f"{key}[{index}]"
        if protocol is not RESPONSES or entry.get("type", "message") == "message":
            yield from _in_message(place, entry, protocol)
        if protocol is RESPONSES:
            yield from _after_first_part(place, entry)
        elif protocol is MESSAGES:
            yield from _in_blocks(place, entry)


def _in_message(place: str, message: Json, protocol: ApiProtocol) -> Iterator[Uncounted]:
    if (role := message.get("role")) not in _ROLES:
        name = str(role)[:_MAX_NAME_CHARS]
        cause = f"`{name}` is no role of the API, so it is no reply and a template may drop it"
        yield Uncounted(f"The role of {place}", cause)
    read = _OF_REPLIES if protocol is CHAT and role == "assistant" else set()
    content = message.get("content")
    for name in _with_text(message, {"content", *read}, is_empty=not content):
        yield Uncounted(f"{place}.{name}", f"vLLM reads no `{name}` of such a message")
    for index, part in indexed_objects(content):
        if (key := text_field(part)) and not part.get(key):
            for name in _with_text(part, {"signature"}, is_empty=True):
                yield Uncounted(f"{place}.content[{index}].{name}", f"the text belongs in `{key}`")


def _with_text(entry: Json, read: set[str], *, is_empty: bool) -> Iterator[str]:
    """Yield the unread keys that hold prose or calls, or any text if the entry has no other."""
    for name, value in entry.items():
        if name not in read and name not in _LABELS:
            counts = bool if is_empty or name in ("tool_calls", "function_call") else _is_prose
            if any(map(counts, _strings(value))):
                yield name[:_MAX_NAME_CHARS]


def _after_first_part(place: str, item: Json) -> Iterator[Uncounted]:
    if item.get("role") == "assistant" or item.get("type") == "reasoning":
        key = "content" if item.get("content") else "summary"
        if isinstance(parts := item.get(key), list) and len(parts) > 1:
            cause = "vLLM reads only the first part of a reply or of reasoning"
            yield Uncounted(f"{place}.{key}[1]", cause)


def _in_blocks(place: str, message: Json) -> Iterator[Uncounted]:
    for index, block in indexed_objects(message.get("content")):
        at, kind = f"{place}.content[{index}]", block.get("type")
        if kind == "tool_result":
            for number, item in indexed_objects(block.get("content")):
                is_read = item.get("type") in ("text", "image", "tool_reference")
                if not (is_read or document_blocks(item)):
                    cause = "vLLM reads only the text and images of a result"
                    yield Uncounted(f"{at}.content[{number}]", cause)
        elif kind in ("tool_use", "thinking"):
            if message.get("role") != "assistant":
                yield Uncounted(at, f"vLLM reads `{kind}` only in a reply")
        elif kind in ("document", "search_result"):
            yield Uncounted(f"The text of {at}", f"a `{kind}` block is estimated like an image")


def _strings(value: object) -> Iterable[str]:
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, dict | list):
            pending += item.values() if isinstance(item, dict) else item


def _is_prose(text: str) -> bool:
    """Tell text from labels such as ids and dates. Chinese has no spaces."""
    return text.count(" ") >= 2 or not text.isascii()
