"""The `context_management` field of a Messages request, with Anthropic's defaults."""

import re
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Struct

from budget.serving import Json, optional
from gateway.base.errors import invalid
from gateway.protocols.compaction import THRESHOLD_IGNORED
from gateway.protocols.protocol import Fields
from gateway.protocols.reader import read_each
from gateway.request.edits import AppliedEdit

_Count = Annotated[int, msgspec.Meta(ge=0)]


class _InputTokens(Struct, frozen=True, tag="input_tokens"):
    value: _Count


class _ToolUses(Struct, frozen=True, tag="tool_uses"):
    value: _Count


class _ThinkingTurns(Struct, frozen=True, tag="thinking_turns"):
    value: _Count


class _AllTurns(Struct, frozen=True, tag="all"):
    pass


class ClearToolUses(Struct):
    name: ClassVar[str] = "clear_tool_uses"

    trigger: _InputTokens | _ToolUses = _InputTokens(100_000)
    keep: _ToolUses = _ToolUses(3)
    clear_at_least: _InputTokens | None = None
    exclude_tools: frozenset[str] | None = None
    clear_tool_inputs: bool | frozenset[str] | None = None

    @property
    def kept(self) -> int:
        return self.keep.value

    def triggers(self, prompt_tokens: int, tool_uses: int) -> bool:
        measured = tool_uses if isinstance(self.trigger, _ToolUses) else prompt_tokens
        return measured > self.trigger.value

    def excludes(self, tool: str) -> bool:
        return tool in (self.exclude_tools or ())

    def clears_input(self, tool: str) -> bool:
        return self.clear_tool_inputs is True or tool in (self.clear_tool_inputs or ())


class ClearThinking(Struct):
    name: ClassVar[str] = "clear_thinking"

    keep: _ThinkingTurns | _AllTurns | Literal["all"] = _ThinkingTurns(1)

    @property
    def kept(self) -> int:
        return self.keep.value if isinstance(self.keep, _ThinkingTurns) else 0

    def triggers(self, prompt_tokens: int, turns: int) -> bool:
        return isinstance(self.keep, _ThinkingTurns)


Clearing = ClearToolUses | ClearThinking

_SERVED: dict[str, tuple[type[Clearing], str]] = {
    "clear_tool_uses_20250919": (ClearToolUses, "cleared_tool_uses"),
    "clear_thinking_20251015": (ClearThinking, "cleared_thinking_turns"),
}
"""Each type of edit has its class, and the key under which a reply counts what it cleared."""
_UNKNOWN_IGNORED = "An edit of an unknown type in context_management was ignored."
_LAST_DELTA = re.compile(rb"(?m)^(event: ?message_delta\r?\ndata: ?)([^\r\n]*)")


def read_edits(fields: Fields) -> tuple[list[Clearing], list[str]]:
    """Return the edits to apply, and a warning for each kind of edit that is not served."""
    edits: dict[str, Clearing] = {}
    warnings: dict[str, None] = {}

    def read(index: int, given: Json) -> None:
        kind, param = optional(given, "type", str, ".") or "", f"context_management.edits[{index}]"
        if kind in edits:
            raise invalid(f"{param} repeats the type {kind}.", param)
        if kind not in _SERVED:
            warnings[THRESHOLD_IGNORED if kind.startswith("compact") else _UNKNOWN_IGNORED] = None
            return
        try:
            edits[kind] = msgspec.convert(given, _SERVED[kind][0])
        except msgspec.ValidationError as error:
            raise invalid(f"{param} is not valid: {error}.", param) from None

    management = optional(fields, "context_management", dict) or {}
    read_each(management.get("edits") or [], "context_management.edits", read)
    return list(edits.values()), list(warnings)


def applied_edits(applied: tuple[AppliedEdit, ...]) -> list[dict[str, Any]]:
    return [
        {"type": kind, count_key: edit.removed, "cleared_input_tokens": max(0, edit.saved_tokens)}
        for edit in applied
        for kind, (served, count_key) in _SERVED.items()
        if served.name == edit.name
    ]


def report_edits(applied: list[dict[str, Any]], reply: bytes) -> bytes:
    """Add the applied edits to a whole reply, or to the `message_delta` among whole events."""

    def amended(payload: bytes) -> bytes:
        try:
            fields = msgspec.json.decode(payload, type=dict[str, msgspec.Raw])
        except (ValueError, RecursionError):
            return payload
        return msgspec.json.encode({**fields, "context_management": {"applied_edits": applied}})

    if reply.startswith(b"{"):
        return amended(reply)
    return _LAST_DELTA.sub(lambda event: event[1] + amended(event[2]), reply)
