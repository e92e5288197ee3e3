"""Keyed hashes of a request's preamble show what changed in it."""

import json
from array import array
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

import msgspec
from xxhash import xxh3_64_intdigest

from budget.serving import ChatRequest, system_message_count, text_of, tool_name
from gateway.diagnostics.messages import MAX_NAME_CHARS

_OPTIONS = ("tool_choice", "reasoning_effort", "chat_template_kwargs")
_MAX_LINES = 4096  # the rest of a system prompt counts as its last line
_ALIKE_SHARE = 0.8


class RequestPart(StrEnum):
    """Each member is a part of a request that a client can change between turns."""

    TOOL_ORDER = "tool_order"
    TOOL = "tool"
    SYSTEM = "system"
    MESSAGE = "message"
    DOCUMENTS = "documents"
    OPTIONS = "options"


@dataclass(frozen=True, slots=True)
class Change:
    """A client made this change to a prefix that it had sent before."""

    part: RequestPart
    where: str


def encoded(values: list[Any]) -> list[bytes]:
    try:
        return list(map(msgspec.json.encode, values))
    except UnicodeEncodeError:  # half a surrogate pair
        return [json.dumps(value).encode() for value in values]


def preamble_parts(request: ChatRequest) -> list[bytes]:
    messages = request["messages"]
    system = messages[: system_message_count(messages)]
    options = [request.get(key) for key in _OPTIONS]
    return encoded([request.get("tools"), system, request.get("documents"), options])


@dataclass(frozen=True, slots=True)
class Preamble:
    """A preamble is all that a template may write before the conversation, kept as hashes."""

    digest: int
    tools: tuple[tuple[str, int], ...]
    system_messages: int
    lines: "array[int]"
    line_chars: "array[int]"
    documents: int
    options: int

    @classmethod
    def of(cls, digest: int, request: ChatRequest, parts: list[bytes], seed: int) -> Self:
        tools, messages = request.get("tools") or [], request["messages"]
        system = messages[: system_message_count(messages)]
        lines = "\n".join(map(text_of, system)).encode(errors="replace").split(b"\n", _MAX_LINES)
        return cls(
            digest=digest,
            tools=tuple(
                (tool_name(tool)[:MAX_NAME_CHARS], xxh3_64_intdigest(data, seed))
                for tool, data in zip(tools, encoded(tools), strict=True)
            ),
            system_messages=len(system),
            lines=array("Q", [xxh3_64_intdigest(line, seed) for line in lines]),
            line_chars=array("I", map(len, lines)),
            documents=xxh3_64_intdigest(parts[2], seed),
            options=xxh3_64_intdigest(parts[3], seed),
        )

    @property
    def size_bytes(self) -> int:
        return 500 + 220 * len(self.tools) + 12 * len(self.lines)

    @property
    def similarity_key(self) -> tuple[int, ...]:
        """Return a key that ignores the order of the tools and the text of short lines."""
        longest = self.lines[self.line_chars.index(max(self.line_chars))]
        tools = sum(digest for _, digest in self.tools)
        return len(self.lines), longest, tools, self.documents, self.options

    def is_like(self, other: Self) -> bool:
        lines = zip(self.lines, other.lines, self.line_chars, strict=False)
        same = sum(chars for mine, theirs, chars in lines if mine == theirs)
        return same >= _ALIKE_SHARE * sum(self.line_chars)

    def changes_from(self, old: Self) -> list[Change]:
        changes = []
        if self.lines != old.lines:
            line = first_difference(self.lines, old.lines) + 1
            changes.append(Change(RequestPart.SYSTEM, f"line {line} of the system prompt"))
        if altered := set(self.tools) ^ set(old.tools):
            changes.append(Change(RequestPart.TOOL, f"the tool “{min(altered)[0]}”"))
        elif self.tools != old.tools:
            changes.append(Change(RequestPart.TOOL_ORDER, "the order of the tools"))
        if self.documents != old.documents:
            changes.append(Change(RequestPart.DOCUMENTS, "the documents"))
        if self.options != old.options:
            changes.append(Change(RequestPart.OPTIONS, "one of " + ", ".join(_OPTIONS)))
        return changes


def first_difference(one: "array[int]", other: "array[int]") -> int:
    unequal = (i for i, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(unequal, min(len(one), len(other)))
