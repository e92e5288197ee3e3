"""Responses tools are converted to and from the functions that vLLM shows the model."""

from collections.abc import Iterator
from dataclasses import dataclass

from budget.serving import Json, optional, required
from gateway.protocols.reader import read_each
from gateway.protocols.translation import ToolEdits, chat_tool
from gateway.workers.version import Release

SEARCH = "tool_search"
_NEWER_CUSTOM_TOOLS = (0, 36)
"""From this release on, the model sees a custom tool's grammar, and one in a namespace."""

# These texts are part of the prompt, so they must match vLLM's exactly.
_INPUT_DESCRIPTION = "The text payload for this tool."
_OLDER_INPUT_DESCRIPTION = "The freeform text payload for this tool."
_GRAMMAR = "The `input` argument must match this {} grammar:\n{}"
_SEARCH_DESCRIPTION = "Search for tools that are not loaded yet and load the matching ones."
_SEARCH_PARAMETERS = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "What to search the available tools for."}
    },
    "required": ["query"],
}


@dataclass(slots=True)
class ToolReader:
    """A tool reader converts tools as one release of vLLM does, or else as the newest does."""

    release: Release | None = None
    exact: bool = True
    """This turns false at the first tool or call whose form depends on an unknown release."""

    def read(self, given: object, param: str, namespace: str | None = None) -> list[Json]:
        """Return the functions. Server-side tools, such as `web_search`, are not rendered."""
        tools: list[Json] = []
        read_each(given, param, lambda _, tool: tools.extend(self._functions(tool, namespace)))
        return tools

    def custom_name(self, namespace: str | None, name: str) -> str:
        """Return the name that the model sees in a call of a custom tool."""
        return name if namespace and self._is_older() else full_name(namespace, name)

    def _functions(self, tool: Json, namespace: str | None) -> list[Json]:
        kind = tool.get("type")
        if kind == "function":
            return [chat_tool(full_name(namespace, _name(tool)), tool, tool.get("parameters"))]
        if kind == "custom":
            return self._custom(tool, namespace)
        if kind == "namespace" and namespace is None:
            return self.read(tool.get("tools"), ".tools", _name(tool))
        if kind == SEARCH and namespace is None and tool.get("execution") == "client":
            described = {"description": tool.get("description") or _SEARCH_DESCRIPTION}
            return [chat_tool(SEARCH, described, tool.get("parameters") or _SEARCH_PARAMETERS)]
        return []

    def _custom(self, tool: Json, namespace: str | None) -> list[Json]:
        name, description = _name(tool), optional(tool, "description", str, ".")
        if self._is_older():
            schema = _custom_schema(_OLDER_INPUT_DESCRIPTION)
            return [] if namespace else [chat_tool(name, {"description": description}, schema)]
        wanted = optional(tool, "format", dict, ".") or {}
        if wanted.get("type") == "grammar":
            grammar = _GRAMMAR.format(wanted.get("syntax"), wanted.get("definition"))
            description = "\n\n".join(filter(None, (description, grammar)))
        shown = {"description": description, "defer_loading": tool.get("defer_loading")}
        return [chat_tool(full_name(namespace, name), shown, _custom_schema(_INPUT_DESCRIPTION))]

    def _is_older(self) -> bool:
        self.exact &= self.release is not None
        return self.release is not None and self.release < _NEWER_CUSTOM_TOOLS


def full_name(namespace: str | None, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def write_tools(given: list[Json], edits: ToolEdits, namespace: str = "") -> Iterator[Json]:
    def shown_as(tool: Json) -> str:
        return SEARCH if tool.get("type") == SEARCH else full_name(namespace, str(tool.get("name")))

    for tool in edits.ordered(given, shown_as):
        kind, name = tool.get("type"), shown_as(tool)
        if kind == "namespace" and not namespace:
            if members := list(write_tools(tool["tools"], edits, name)):
                yield {**tool, "tools": members}
        elif name not in edits.changed:
            yield tool
        elif function := edits.changed[name]:
            schema = {} if kind == "custom" else {"parameters": function.get("parameters")}
            yield {**tool, "description": function.get("description"), **schema}


def _custom_schema(description: str) -> Json:
    properties = {"input": {"type": "string", "description": description}}
    schema = {"type": "object", "properties": properties, "required": ["input"]}
    return {**schema, "additionalProperties": False}


def _name(tool: Json) -> str:
    return required(tool.get("name"), str, ".name")
