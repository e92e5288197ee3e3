"""A translation links another API's request to its chat form, so that cuts can be written back."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from typing import Any

from budget import Pool
from budget.serving import (
    ORIGIN_KEY,
    POOL_MARK,
    HashedMessage,
    Json,
    hashed,
    text_field,
)
from gateway.request.edits import Edit
from gateway.request.values import memory_bytes

TOP_LEVEL = -1
"""A system prompt that is outside the list of messages has this index."""
STRUCTURED_OUTPUT = {"type": "json_object"}
"""Any output format is written this way. It tells the fitter not to answer the client in prose."""
_SOURCE_BYTES = 250  # with its lists, and its places in the translation's
_PART_BYTES = 120
_INDEX = attrgetter("index")
as_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


@dataclass(slots=True)
class MessageSource:
    """A source links one chat message to what the client wrote for it."""

    message: Json
    index: int
    """The index is that of its entry in the client's list."""
    parts: list[Json] = field(default_factory=list)
    """The client's content has one part per chat part, or several that make up one text."""
    others: list[Json] = field(default_factory=list)
    """Its other blocks or items include tool calls and reasoning."""


_NO_SYSTEM = MessageSource({"role": "system"}, TOP_LEVEL)
SourcedMessage = tuple[Json, MessageSource | None]
"""A message that the fitter wrote has no source."""


@dataclass(frozen=True, slots=True)
class ToolEdits:
    changed: Mapping[str, Json | None]
    """A name maps to its new function, or to None if the tool was dropped."""
    positions: Mapping[str, int]

    def ordered(self, tools: list[Json], name: Callable[[Json], str]) -> list[Json]:
        return sorted(tools, key=lambda tool: self.positions.get(name(tool), len(self.positions)))


@dataclass(slots=True)
class Translation:
    """A translation takes the client's entries in order, and then the top-level fields."""

    text_type: str
    """Each API has its own `type` for a text part."""
    request: Json = field(default_factory=lambda: {"messages": []})
    sources: list[MessageSource] = field(default_factory=lambda: [_NO_SYSTEM])
    """The first source is kept for the top-level system prompt."""
    exact: bool = True
    """A translation is inexact if the worker may convert the request differently."""
    unrendered: list[int] = field(default_factory=list)
    """The client's entries at these indices make no chat message, and are never cut."""
    deferred: list[tuple[int, Json]] = field(default_factory=list)
    """The entries at these indices hold system texts and tools for the top-level fields."""
    joined: dict[str, list[str]] = field(default_factory=dict)
    """Each system text maps to the client's texts that make it up."""
    edits: list[Edit] = field(default_factory=list)
    """The client asked for these edits."""
    warnings: list[str] = field(default_factory=list)
    """Each warning names something that the client asked for and will not get."""
    _parts: dict[int, Json] = field(default_factory=dict)
    _frozen_bytes: int = 0

    def copy(self) -> "Translation":
        """Return a translation that can take more entries while this one stays as it is."""
        return replace(
            self,
            request={"messages": list(self.request["messages"])},
            sources=list(self.sources),
            unrendered=list(self.unrendered),
            deferred=list(self.deferred),
            joined=dict(self.joined),
            edits=[],
            warnings=list(self.warnings),
            _parts=dict(self._parts),
        )

    def freeze(self, entries: list[Json], deferred: list[tuple[int, Json]]) -> None:
        """Hash the messages that the latest entries have made, so that requests can share them."""
        messages, count = self.request["messages"], 0
        while count < len(messages) and type(messages[~count]) is not HashedMessage:
            self.sources[~count].message = messages[~count] = hashed(messages[~count])
            count += 1
        held = [*entries, *(value for _, value in deferred), *messages[len(messages) - count :]]
        self._frozen_bytes += memory_bytes(held) + _SOURCE_BYTES * (
            count + len(entries) + len(deferred)
        )

    def __sizeof__(self) -> int:
        return self._frozen_bytes + _PART_BYTES * len(self._parts)

    def reopen_last(self) -> MessageSource:
        """Return the last source, to which more may then be added."""
        source = self.sources[-1]
        if type(source.message) is HashedMessage:
            message = {k: list(v) if isinstance(v, list) else v for k, v in source.message.items()}
            source = replace(source, message=message, others=list(source.others))
            self.sources[-1], self.request["messages"][-1] = source, message
        return source

    def open_with(self, text: str, parts: list[Json]) -> None:
        """Put the top-level system prompt first, unless it is empty."""
        message = {"role": "system", "content": text, ORIGIN_KEY: 0}
        self.sources[0] = MessageSource(message, TOP_LEVEL, parts)
        if text:
            self.request["messages"].insert(0, message)

    def add(self, message: Json, index: int, parts: list[Json] | None = None) -> MessageSource:
        message[ORIGIN_KEY] = len(self.sources)
        parts = parts or []
        source = MessageSource(message, index, parts, [])
        if isinstance(content := message.get("content"), list):
            message["content"] = content = list(map(_marked_like, content, parts))
            self._parts.update(zip(map(id, content), parts, strict=True))
        for part in parts:
            if POOL_MARK in part:
                _take_marks(message, parts)
                break
        self.sources.append(source)
        self.request["messages"].append(message)
        return source

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def copy_pool_mark(self, entry: Json, first_source: int) -> None:
        """Copy an entry's budget pool mark to the messages from `first_source` on."""
        if POOL_MARK in entry:
            for source in self.sources[first_source:]:
                source.message.setdefault(POOL_MARK, entry[POOL_MARK])

    def set(self, **fields: Any) -> None:
        self.request |= {name: value for name, value in fields.items() if value is not None}

    def by_entry(
        self, messages: list[Json], needed: Iterable[int] = ()
    ) -> Iterator[tuple[int | None, list[SourcedMessage]]]:
        """Group fitted messages by the client's entry.

        An unrendered entry gets an empty group, and so does a `needed` one that was cut.
        """
        pairs = [(m, self.sources[m[ORIGIN_KEY]] if ORIGIN_KEY in m else None) for m in messages]
        cut = set(needed).difference(source.index for _, source in pairs if source)
        unrendered = sorted(cut.union(self.unrendered), reverse=True)
        for index, group in groupby(pairs, lambda pair: pair[1] and pair[1].index):
            while unrendered and index is not None and unrendered[-1] < index:
                yield unrendered.pop(), []
            yield index, list(group)
        yield from ((index, []) for index in reversed(unrendered))

    def is_untouched(self, index: int, group: list[SourcedMessage]) -> bool:
        """Whether a group has all the messages that its entry made, as they were made."""
        for message, source in group:
            if source is None or message is not source.message:
                return False
        first = bisect_left(self.sources, index, key=_INDEX)
        return len(group) == bisect_right(self.sources, index, first, key=_INDEX) - first

    def parts(self, message: Json, source: MessageSource | None) -> list[Json]:
        """Return a fitted message's content as the client's own parts, with their other keys."""
        content = message.get("content")
        before, given = (source.message.get("content"), source.parts) if source else (None, [])
        if content is before and (given or not content):
            return given
        if not isinstance(content, list):
            like = given[0] if given and isinstance(before, str) else None
            return [self._text_part(content, like)] if content else []
        aligned = isinstance(before, list) and len(before) == len(content)
        return [
            self._parts.get(id(part))
            or self._text_part(part[text_field(part) or "text"], aligned and given[place])
            for place, part in enumerate(content)
        ]

    def _text_part(self, text: str, like: Any) -> Json:
        keys = like if isinstance(like, dict) and "text" in like else {"type": self.text_type}
        return {**keys, "text": text}

    def tool_edits(self, fitted: Mapping[str, Any]) -> ToolEdits | None:
        if fitted.get("tools") == self.request.get("tools"):
            return None
        before, after = _functions(self.request), _functions(fitted)
        changed = {name: after.get(name) for name in before if after.get(name) != before[name]}
        moved = list(after) != [name for name in before if name in after]
        return ToolEdits(changed, {name: i for i, name in enumerate(after)} if moved else {})


def _take_marks(message: Json, parts: list[Json]) -> None:
    """Mark a message whose content cannot carry the marks of the client's parts."""
    content = message.get("content")
    if _loses_pin(content, parts):
        message[POOL_MARK] = Pool.USER_CONSTRAINTS
    elif len(parts) == 1 and not isinstance(content, list):
        message[POOL_MARK] = parts[0][POOL_MARK]


def _loses_pin(content: object, given: list[Json]) -> bool:
    """Media, and texts that were joined, cannot carry a mark. Their whole message is pinned."""
    pinned = (at for at, part in enumerate(given) if part.get(POOL_MARK) == Pool.USER_CONSTRAINTS)
    return any(not (isinstance(content, list) and text_field(content[at])) for at in pinned)


def _marked_like(part: Json, given: Json) -> Json:
    """Copy a text part with the client's pool mark, which the worker will not get."""
    if POOL_MARK not in given:
        return part
    plain = {key: value for key, value in part.items() if key != POOL_MARK}
    return plain | {POOL_MARK: given[POOL_MARK]} if text_field(part) else plain


def _functions(request: Mapping[str, Any]) -> dict[str, Json]:
    return {tool["function"]["name"]: tool["function"] for tool in request.get("tools") or ()}


def chat_tool(name: str, tool: Json, parameters: object) -> Json:
    function = {"name": name, "description": tool.get("description"), "parameters": parameters}
    flags = {key: tool[key] for key in ("strict", "defer_loading") if tool.get(key) is not None}
    return {"type": "function", "function": function | flags}


def chat_call(call_id: str | None, name: str, arguments: str) -> Json:
    function = {"name": name, "arguments": arguments}
    return {"id": call_id or "", "type": "function", "function": function}


def named_choice(name: object) -> Json:
    return {"type": "function", "function": {"name": name}}
