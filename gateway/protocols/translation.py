"""A request of another API as a chat request, with the way back for whatever the fit changes."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from budget import InvalidRequestError
from budget.serving import ORIGIN_KEY, POOL_MARK, Json, must_be, text_field, under_path

TOP_LEVEL = -1
"""The index of a system prompt that stands outside the list of messages."""
WANTS_DATA = {"type": "json_object"}
"""Stands for any output format. None is in the prompt, but the fit must not answer with prose."""
as_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(slots=True)
class Source:
    """One chat message, and what the client wrote for it."""

    message: Json
    index: int
    """Its place in the client's list."""
    parts: list[Json] = field(default_factory=list)
    """The client's parts behind its content: one for each part, or all that make up its text."""
    others: list[Json] = field(default_factory=list)
    """The rest that belongs to it."""


Piece = tuple[Json, Source | None]
"""A fitted message and its source. A message that the fit wrote has none."""


@dataclass(frozen=True, slots=True)
class ToolEdits:
    changed: Mapping[str, Json | None]
    """Functions by name, and None for one that was dropped."""
    ranks: Mapping[str, int]

    def ordered(self, tools: list[Json], name: Callable[[Json], str]) -> list[Json]:
        return sorted(tools, key=lambda tool: self.ranks.get(name(tool), len(self.ranks)))


@dataclass(slots=True)
class Translation:
    text_type: str
    """What this API calls a part that holds text."""
    request: Json = field(default_factory=lambda: {"messages": []})
    sources: list[Source] = field(default_factory=list)
    exact: bool = True
    """False if versions of vLLM convert this request differently."""
    silent: list[int] = field(default_factory=list)
    """The entries of the client's list that make no message. They are never cut."""
    _parts: dict[int, Json] = field(default_factory=dict)

    def add(self, message: Json, index: int, parts: list[Json] | None = None) -> Source:
        message[ORIGIN_KEY] = len(self.sources)
        source = Source(message, index, parts or [])
        if isinstance(content := message.get("content"), list):
            message["content"] = content = list(map(_marked_like, content, source.parts))
            self._parts.update(zip(map(id, content), source.parts, strict=True))
        elif len(source.parts) == 1 and POOL_MARK in source.parts[0]:
            message[POOL_MARK] = source.parts[0][POOL_MARK]
        self.sources.append(source)
        self.request["messages"].append(message)
        return source

    def mark(self, entry: Json, first_source: int) -> None:
        """Gives a client's entry's pool to the messages that it has just made."""
        for source in self.sources[first_source:] if POOL_MARK in entry else ():
            source.message.setdefault(POOL_MARK, entry[POOL_MARK])

    def set(self, **fields: Any) -> None:
        self.request |= {name: value for name, value in fields.items() if value is not None}

    def runs(self, messages: list[Json]) -> Iterator[tuple[int | None, list[Piece]]]:
        """Fitted messages by their entry in the client's list, with the silent entries in place."""
        silent = self.silent[::-1]
        pieces = [(m, self.sources[m[ORIGIN_KEY]] if ORIGIN_KEY in m else None) for m in messages]
        for index, run in groupby(pieces, lambda piece: piece[1] and piece[1].index):
            while silent and index is not None and silent[-1] < index:
                yield silent.pop(), []
            yield index, list(run)
        yield from ((index, []) for index in reversed(silent))

    def parts(self, message: Json, source: Source | None) -> list[Json]:
        """A fitted message's content as the client's own parts, which keep their other keys."""
        content = message.get("content")
        before, given = (source.message.get("content"), source.parts) if source else (None, [])
        if content is before and (given or not content):
            return given
        if not isinstance(content, list):
            model = given[0] if given and isinstance(before, str) else None
            return [self._text_part(content, model)] if content else []
        aligned = isinstance(before, list) and len(before) == len(content)
        return [
            self._parts.get(id(part))
            or self._text_part(part[text_field(part) or "text"], aligned and given[place])
            for place, part in enumerate(content)
        ]

    def _text_part(self, text: str, model: Any) -> Json:
        keys = model if isinstance(model, dict) and "text" in model else {"type": self.text_type}
        return {**keys, "text": text}

    def tool_edits(self, fitted: Mapping[str, Any]) -> ToolEdits | None:
        if fitted.get("tools") == self.request.get("tools"):
            return None
        before, after = _functions(self.request), _functions(fitted)
        changed = {name: after.get(name) for name in before if after.get(name) != before[name]}
        moved = list(after) != [name for name in before if name in after]
        return ToolEdits(changed, {name: rank for rank, name in enumerate(after)} if moved else {})


def _marked_like(part: Json, given: Json) -> Json:
    """A copy, since the client's own part is about to lose its mark. Only text has a pool."""
    if POOL_MARK not in given:
        return part
    plain = {key: value for key, value in part.items() if key != POOL_MARK}
    return plain | {POOL_MARK: given[POOL_MARK]} if text_field(part) else plain


def _functions(request: Mapping[str, Any]) -> dict[str, Json]:
    return {tool["function"]["name"]: tool["function"] for tool in request.get("tools") or ()}


def each(entries: object, param: str, read: Callable[[int, Json], None]) -> None:
    """Reads a list of objects. An error gets the path of the entry at fault."""
    if not isinstance(entries, list):
        raise must_be(param, "an array")
    for index, entry in enumerate(entries):
        try:
            if not isinstance(entry, dict):
                raise must_be("", "an object")
            read(index, entry)
        except InvalidRequestError as error:
            raise under_path(f"{param}[{index}]", error) from None


def chat_tool(name: str, tool: Json, parameters: object) -> Json:
    function = {"name": name, "description": tool.get("description"), "parameters": parameters}
    flags = {key: tool[key] for key in ("strict", "defer_loading") if tool.get(key) is not None}
    return {"type": "function", "function": function | flags}


def chat_call(call_id: str | None, name: str, arguments: str) -> Json:
    function = {"name": name, "arguments": arguments}
    return {"id": call_id or "", "type": "function", "function": function}


def named_choice(name: object) -> Json:
    return {"type": "function", "function": {"name": name}}
