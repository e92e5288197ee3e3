"""Probes check at load that the fast and the resumed render write what transformers writes."""

from typing import Any

from jinja2 import TemplateSyntaxError

from budget.counting.loops import SavedLoop
from budget.counting.media import MediaParts
from budget.counting.pieces import SplitText
from budget.counting.resume import start_loops
from budget.counting.shapes import Json
from budget.counting.template import ChatTemplate, ReferenceTemplate
from budget.counting.variables import variables
from budget.errors import TemplateError

_SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "number"}}}
_FIND = {"name": "find", "description": "It's <naïve>.", "parameters": _SCHEMA}
_TOOL = {"type": "function", "function": _FIND}
_FINDING = {"name": "find", "arguments": '{"z": "é", "a": 1e-7}'}
_CALL = {"id": "call12345", "type": "function", "function": _FINDING}
_PARTS = [{"type": "text", "text": text} for text in (" One\n", "two, 三 45678")]
_SYSTEM = {"role": "system", "content": "Be brief. "}
_USER: Json = {"role": "user", "content": _PARTS}
_REPLY: Json = {"role": "assistant", "content": "Three ", "reasoning": "Count."}
_CALLING: Json = {"role": "assistant", "content": None, "tool_calls": [_CALL]}
_RESULT = {"role": "tool", "tool_call_id": "call12345", "content": "[4]"}
PROBE_REQUESTS: dict[str, Json] = {
    "a first message": {"messages": [_USER]},
    "a conversation": {"messages": [_SYSTEM, _USER, _REPLY, _USER]},
    "a tool call": {"messages": [_SYSTEM, _USER, _CALLING, _RESULT], "tools": [_TOOL]},
}
"""The probe requests show most of what a template and its default kwargs do."""
_REQUESTS: tuple[Json, ...] = (
    *PROBE_REQUESTS.values(),
    {"messages": [_SYSTEM, _USER, _REPLY, _USER], "reasoning_effort": "low"},
    {"messages": [_USER], "documents": [{"title": "Five", "text": "Six"}]},
    {"messages": [_USER, _REPLY], "continue_final_message": True, "add_generation_prompt": False},
)
_TOOL_LOOP: list[Json] = [
    _SYSTEM,
    _USER,
    *[_CALLING, _RESULT] * 3,
    _REPLY,
    _USER,
    _CALLING,
    _RESULT,
]
_CHAT: list[Json] = [_USER, *[_REPLY, _USER] * 4]


def compile_checked(source: str, tokenizer: Any) -> tuple[ChatTemplate, list[str]]:
    """Returns the fast template if it passes the probes, else the reference, and their prompts."""
    try:
        fast = ChatTemplate(source, tokenizer)
    except TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of its chat template: {error.message}") from error
    reference = ReferenceTemplate(source, tokenizer)
    expected = _render_probes(reference)
    fast.is_resumable = fast.is_resumable and _resumes_alike(fast)
    agree = _render_probes(fast) == expected
    return fast if agree else reference, [text for text in expected if text]


def _render_probes(template: ChatTemplate) -> list[str | None]:
    prompts: list[str | None] = []
    for request in _REQUESTS:
        try:
            text = template.render(request["messages"], variables(request, {}), MediaParts())
        except TemplateError:
            text = None
        prompts.append(text)
    return prompts


def _resumes_alike(template: ChatTemplate) -> bool:
    """Returns whether each turn of two conversations, when resumed, has its whole render's text."""
    for messages, tools in ((_TOOL_LOOP, [_TOOL]), (_CHAT, [])):
        values = variables({"tools": tools}, {})
        saved: dict[int, SavedLoop] = {}
        for turn_start in (i for i, m in enumerate(messages) if m["role"] == "assistant"):
            request = messages[: turn_start + 2]
            try:
                expected = template.render(request, values, MediaParts())
            except TemplateError:
                break
            loops = start_loops(template, request, 0, turn_start, saved, _joined)
            try:
                template.resume(loops, values)
            except Exception:  # noqa: BLE001 (a template can fail in any way)
                return False
            if "".join(t if isinstance(t, str) else t.tail for t in loops.texts) != expected:
                return False
            saved = loops.saved
    return True


def _joined(before: SplitText, text: str) -> SplitText:
    return SplitText(tail=before.tail + text)
