"""Responses tools are converted to and from the functions that vLLM shows the model."""

from collections.abc import Iterator

from budget.serving import Json, required
from gateway.protocols.translation import ToolEdits, chat_tool, read_each

SEARCH = "tool_search"

# These texts are part of the prompt, so they must match vLLM's exactly.
_CUSTOM_PARAMETERS = {
    "type": "object",
    "properties": {
        "input": {"type": "string", "description": "The freeform text payload for this tool."}
    },
    "required": ["input"],
    "additionalProperties": False,
}
_SEARCH_DESCRIPTION = "Search for tools that are not loaded yet and load the matching ones."
_SEARCH_PARAMETERS = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "What to search the available tools for."}
    },
    "required": ["query"],
}


def full_name(namespace: str | None, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def read_tools(given: object, param: str, namespace: str | None = None) -> list[Json]:
    """Convert tools to functions. Server-side tools, such as `web_search`, are not rendered."""
    tools: list[Json] = []

    def read(_: int, tool: Json) -> None:
        kind, description = tool.get("type"), tool.get("description")
        if kind == "function":
            tools.append(chat_tool(full_name(namespace, _name(tool)), tool, tool.get("parameters")))
        elif namespace is not None:
            return
        elif kind == "namespace":
            tools.extend(read_tools(tool.get("tools"), ".tools", _name(tool)))
        elif kind == "custom":
            tools.append(chat_tool(_name(tool), {"description": description}, _CUSTOM_PARAMETERS))
        elif kind == SEARCH and tool.get("execution") == "client":
            described = {"description": description or _SEARCH_DESCRIPTION}
            tools.append(chat_tool(SEARCH, described, tool.get("parameters") or _SEARCH_PARAMETERS))

    read_each(given, param, read)
    return tools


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


def _name(tool: Json) -> str:
    return required(tool.get("name"), str, ".name")
