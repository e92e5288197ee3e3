"""Check at load that the quick renderer writes what transformers writes."""

from typing import Any

from jinja2 import TemplateSyntaxError

from budget.counting.media import Media
from budget.counting.shapes import Json
from budget.counting.template import ChatTemplate, ReferenceTemplate
from budget.counting.variables import variables
from budget.errors import TemplateError

_SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "number"}}}
_TOOL = {"function": {"name": "find", "description": "It's <naïve>.", "parameters": _SCHEMA}}
_CALL = {"id": "call12345", "function": {"name": "find", "arguments": '{"z": "é", "a": 1e-7}'}}
_SYSTEM = {"role": "system", "content": "Be brief. "}
_USER = {"role": "user", "content": [" One\n", "two"]}
_REPLY = {"role": "assistant", "content": "Three ", "reasoning": "Count."}
_CALLING = {"role": "assistant", "content": None, "tool_calls": [_CALL]}
_RESULT = {"role": "tool", "tool_call_id": "call12345", "content": "[4]"}
_REQUESTS: tuple[Json, ...] = (
    {"messages": [_USER]},
    {"messages": [_SYSTEM, _USER, _REPLY, _USER], "reasoning_effort": "low"},
    {"messages": [_SYSTEM, _USER, _CALLING, _RESULT], "tools": [_TOOL]},
    {"messages": [_USER], "documents": [{"title": "Five", "text": "Six"}]},
    {"messages": [_USER, _REPLY], "continue_final_message": True, "add_generation_prompt": False},
)


def checked(source: str, tokenizer: Any, content_format: str) -> tuple[ChatTemplate, list[str]]:
    """The template, rendered by transformers if the two differ, and the prompts that it wrote."""
    try:
        quick = ChatTemplate(source, tokenizer, content_format)
    except TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of its chat template: {error.message}") from error
    reference = ReferenceTemplate(source, tokenizer, content_format)
    expected = _outcomes(reference)
    agree = _outcomes(quick) == expected
    return quick if agree else reference, [text for text in expected if text]


def _outcomes(template: ChatTemplate) -> list[str | None]:
    outcomes: list[str | None] = []
    for request in _REQUESTS:
        try:
            outcomes.append(template.render(request["messages"], variables(request, {}), Media()))
        except TemplateError:
            outcomes.append(None)
    return outcomes
