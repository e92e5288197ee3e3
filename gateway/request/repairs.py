"""Repairs undo what clients change in their prefix. They are safe on a malformed request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from budget.serving import ChatRequest, system_message_count, tool_name
from gateway.config import RepairsConfig


@dataclass(frozen=True, slots=True)
class RepairedRequest:
    request: ChatRequest
    """The next turn will extend this request. It is the client's own object if nothing changed."""
    moved_lines: tuple[str, ...] = ()
    """These lines left the system prompt, and go to the end of the last message."""


JoinedTexts = Mapping[str, Sequence[str]]
"""A text that vLLM joins without a separator maps to the texts that the client wrote."""


def repair(
    request: ChatRequest, config: RepairsConfig, joined: JoinedTexts | None = None
) -> RepairedRequest:
    tools, messages = request.get("tools"), request.get("messages")
    if config.sort_tools and isinstance(tools, list):
        ordered = sorted(tools, key=tool_name)
        request = request if ordered == tools else {**request, "tools": ordered}
    lines = _LineRepair(config, joined or {})
    if (config.drop_system_lines or config.move_system_lines) and isinstance(messages, list):
        system = messages[: system_message_count(messages)]
        kept = [lines.apply(message, "content") for message in system]
        if kept != system:
            request = {**request, "messages": kept + messages[len(system) :]}
    return RepairedRequest(request, tuple(lines.moved))


class _LineRepair:
    def __init__(self, config: RepairsConfig, joined: JoinedTexts) -> None:
        self.moved: list[str] = []
        self._config, self._joined = config, joined

    def apply(self, holder: Any, key: str) -> Any:
        value = holder.get(key) if isinstance(holder, dict) else None
        if isinstance(value, list) and key == "content":
            return {**holder, key: [self.apply(part, "text") for part in value]}
        if not isinstance(value, str):
            return holder
        pieces, separator = [], ""
        for text in self._joined.get(value, [value]):
            lines = text.split("\n")
            stays = [self._stays(line.removesuffix("\r")) for line in lines]
            if any(stays):
                pieces += [separator, "\n".join(compress(lines, stays))]
                # The line break before a last line that went still parts this text from the next.
                separator = "" if stays[-1] else "\n"
        return {**holder, key: "".join(pieces)}

    def _stays(self, line: str) -> bool:
        if any(pattern.search(line) for pattern in self._config.drop_system_lines):
            return False
        if any(pattern.search(line) for pattern in self._config.move_system_lines):
            self.moved.append(line)
            return False
        return True
