"""The tool rewrites offer the model fewer tools, or describe them in fewer words."""

import re
from collections.abc import Collection, Mapping, Sequence

from budget.chat.text import own_text
from budget.config import ToolGroup
from budget.errors import InvalidRequestError
from budget.messages import Message, tool_name
from budget.prompt import ChatRequest

MANY_TOOLS = 8
"""Models choose worse among more tools than this."""
_NEED_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")


class ToolGroups:
    def __init__(self, groups: Mapping[str, ToolGroup]) -> None:
        self._tools = {name: frozenset(group.tools) for name, group in groups.items()}
        self._keywords = {name: _pattern(g.keywords) for name, g in groups.items() if g.keywords}
        self._first_group = {
            tool: name for name, g in reversed([*groups.items()]) for tool in g.tools
        }

    def select(
        self, request: ChatRequest, asked: Collection[str], retrieval_tags: tuple[str, ...]
    ) -> ChatRequest:
        """Keeps the tools of the chosen groups, and those that are in no group."""
        if unknown := set(asked).difference(self._tools):
            raise InvalidRequestError(
                f"There is no tool group {min(unknown)[:64]!r}. "
                f"The groups are {', '.join(self._tools)}."
            )
        tools = request.get("tools") or []
        chosen = self._chosen(request["messages"], asked, retrieval_tags)
        chosen |= _forced(request.get("tool_choice"))
        kept = [t for t in tools if tool_name(t) in chosen or tool_name(t) not in self._first_group]
        if len(kept) == len(tools) or (not kept and request.get("tool_choice") == "required"):
            return request
        if not kept:
            return {key: value for key, value in request.items() if key not in _NEED_TOOLS}
        return {**request, "tools": kept}

    def _chosen(
        self, messages: list[Message], asked: Collection[str], retrieval_tags: tuple[str, ...]
    ) -> set[str]:
        """Returns the chosen tools. Messages only add to them, so the schemas seldom change."""
        chosen = {tool for group in asked for tool in self._tools[group]}
        unmatched = dict(self._keywords)
        for message in messages:
            if message["role"] == "user" and unmatched:
                text = own_text(message, retrieval_tags).casefold()
                for group in [name for name, words in unmatched.items() if words.search(text)]:
                    chosen |= self._tools[group]
                    del unmatched[group]
            for name in map(tool_name, message.get("tool_calls") or ()):
                if name not in chosen and name in self._first_group:
                    chosen |= self._tools[self._first_group[name]]
        return chosen


def shorten_tools(request: ChatRequest, descriptions: Mapping[str, str]) -> ChatRequest:
    tools = request.get("tools") or []
    if descriptions.keys().isdisjoint(map(tool_name, tools)):
        return request
    shorter = [
        {**tool, "function": {**tool["function"], "description": descriptions[tool_name(tool)]}}
        if tool_name(tool) in descriptions
        else tool
        for tool in tools
    ]
    return {**request, "tools": shorter}


def _forced(choice: object) -> set[str]:
    match choice:
        case {"function": {"name": str(name)}}:
            return {name}
        case {"allowed_tools": {"tools": list(tools)}}:
            return {name for tool in tools for name in _forced(tool)}
    return set()


def _pattern(keywords: Sequence[str]) -> re.Pattern[str]:
    """Returns a pattern for the keywords, in which an ASCII keyword must begin a word."""
    words = (keyword.casefold() for keyword in keywords)
    return re.compile("|".join("(?<![a-z0-9])" * w[0].isascii() + re.escape(w) for w in words))
