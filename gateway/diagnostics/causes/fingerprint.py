"""Keyed hashes of a request's preamble show what changed in it."""

import json
from array import array
from dataclasses import dataclass
from typing import Any, Self

import msgspec
from xxhash import xxh3_64_intdigest

from budget.serving import ChatRequest, system_message_count, tool_name
from gateway.diagnostics.causes.changes import Change, RequestPart
from gateway.diagnostics.causes.lines import Lines, Messages, outline
from gateway.diagnostics.messages import MAX_NAME_CHARS

_OPTIONS = ("tool_choice", "reasoning_effort", "chat_template_kwargs")
_ALIKE_SHARE = 0.8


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
    lines: Lines
    outline: tuple[int, int]
    documents: int
    options: int

    @classmethod
    def of(cls, digest: int, request: ChatRequest, parts: list[bytes], seed: int) -> Self:
        tools, messages = request.get("tools") or [], request["messages"]
        system = messages[: system_message_count(messages)]
        return cls(
            digest=digest,
            tools=tuple(
                (tool_name(tool)[:MAX_NAME_CHARS], xxh3_64_intdigest(data, seed))
                for tool, data in zip(tools, encoded(tools), strict=True)
            ),
            system_messages=len(system),
            lines=Lines.of(system, seed),
            outline=outline(system, seed),
            documents=xxh3_64_intdigest(parts[2], seed),
            options=xxh3_64_intdigest(parts[3], seed),
        )

    @property
    def size_bytes(self) -> int:
        return 300 + 220 * len(self.tools) + self.lines.size_bytes

    @property
    def similarity_key(self) -> tuple[int, ...]:
        """Return a key that ignores the order of the tools, numbers and the text of short lines."""
        tools = sum(digest for _, digest in self.tools)
        return *self.outline, tools, self.documents, self.options

    def is_like(self, other: Self) -> bool:
        theirs = set(other.lines.hashes)
        sentences = zip(self.lines.hashes, self.lines.sizes, strict=True)
        same = sum(size for digest, size in sentences if digest in theirs)
        return same >= _ALIKE_SHARE * sum(self.lines.sizes)

    def changes_from(self, old: Self, system: Messages) -> list[Change]:
        """`system` is the system prompt that this preamble was made from."""
        changes = []
        if self.lines != old.lines:
            changes.append(self.lines.change_from(old.lines, system, RequestPart.SYSTEM))
        tools, old_tools = ([digest for _, digest in p.tools] for p in (self, old))
        if altered := set(tools) ^ set(old_tools):
            # A preamble that came from another replica has no names.
            names = [name for name, digest in self.tools + old.tools if name and digest in altered]
            where = f"the tool “{min(names)}”" if names else "the list of tools"
            changes.append(Change(RequestPart.TOOL, where))
        elif tools != old_tools:
            changes.append(Change(RequestPart.TOOL_ORDER, "the order of the tools"))
        if self.documents != old.documents:
            changes.append(Change(RequestPart.DOCUMENTS, "the documents"))
        if self.options != old.options:
            changes.append(Change(RequestPart.OPTIONS, "one of " + ", ".join(_OPTIONS)))
        return changes


def first_difference(one: "array[int]", other: "array[int]") -> int:
    unequal = (i for i, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(unequal, min(len(one), len(other)))
