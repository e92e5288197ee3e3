"""Template variables are what a chat template receives besides the messages."""

from collections.abc import Mapping
from typing import Any

from budget.counting.shapes import Json, flag, must_be, optional, rebuild_each, required
from budget.errors import InvalidRequestError
from budget.prompt import ChatRequest

# These steer the renderer or the tokenizer, and so could carry a prompt past its count.
_OPTIONS = frozenset(
    {"chat_template", "conversation", "conversations", "messages", "self"}
    | {"tokenize", "tokenizer_kwargs", "sanitize_control_tokens"}
    | {"padding", "truncation", "max_length"}
    | {"return_tensors", "return_dict", "return_assistant_tokens_mask"}
)
MAX_OBJECTS = 10_000
_UNSET = (None, "auto")


def variables(request: ChatRequest, defaults: Mapping[str, Any]) -> Json:
    """Merges the server's defaults, `tools`, the request's kwargs and its fields, in order."""
    if request.get("chat_template") is not None:
        raise InvalidRequestError("A request may not bring its own chat_template.", "chat_template")
    kwargs = optional(request, "chat_template_kwargs", dict) or {}
    check_template_kwargs(kwargs)
    effort = optional(request, "reasoning_effort", str)
    generate = flag(request, "add_generation_prompt") is not False
    resume = flag(request, "continue_final_message") is True
    if generate and resume:
        raise must_be("add_generation_prompt", "false when continue_final_message is true")
    fields = {
        "add_generation_prompt": generate,
        "continue_final_message": resume,
        "documents": _objects(request, "documents"),
        "reasoning_effort": effort,
    }
    if effort is not None and "enable_thinking" not in kwargs:
        fields["enable_thinking"] = effort != "none"
    merged = {"tools": None, "documents": None, **defaults}
    tools = rebuild_each(_objects(request, "tools") or (), _tool, "tools")
    for source in ({"tools": tools or None}, kwargs, fields):
        merged |= {key: value for key, value in source.items() if value not in _UNSET}
    return merged


def check_template_kwargs(kwargs: Mapping[str, Any]) -> None:
    if options := _OPTIONS.intersection(kwargs):
        param = f"chat_template_kwargs.{min(options)}"
        raise InvalidRequestError(f"{param} is a renderer option, not a template variable.", param)
    for key in ("tools", "documents"):
        if kwargs.get(key) not in _UNSET:
            _objects(kwargs, key, "chat_template_kwargs.")


def _objects(parent: Mapping[str, Any], key: str, prefix: str = "") -> list[Json] | None:
    items = optional(parent, key, list, prefix)
    if len(items or ()) > MAX_OBJECTS:
        raise must_be(prefix + key, f"within the limit of {MAX_OBJECTS} entries")
    for index, item in enumerate(items or ()):
        if not isinstance(item, dict):
            raise must_be(f"{prefix}{key}[{index}]", "an object")
    return items


def _tool(tool: Json) -> Json:
    if tool.get("type", "function") != "function":
        raise must_be(".type", '"function"')
    given = required(tool.get("function"), dict, ".function")
    function: Json = {
        "name": required(given.get("name"), str, ".function.name"),
        "description": optional(given, "description", str, ".function."),
        "parameters": optional(given, "parameters", dict, ".function."),
    }
    rebuilt: Json = {"type": "function", "function": function}
    for key in ("strict", "defer_loading"):
        if key in given and (value := flag(given, key, ".function.")) is not None:
            function[key] = value
    if (deferred := flag(tool, "defer_loading", ".")) is not None:
        rebuilt["defer_loading"] = deferred
        function.setdefault("defer_loading", deferred)
    return rebuilt
