"""Repairs undo what clients change in their prefix. They are safe on a malformed request."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from budget.serving import ChatRequest, system_message_count, tool_name
from gateway.config import RepairsConfig

ONLY_GROUP = "only"
"""A pattern with a group of this name takes only the group's text out of a line."""


@dataclass(frozen=True, slots=True)
class RepairedRequest:
    request: ChatRequest
    """The next turn will extend this request. It is the client's own object if nothing changed."""
    moved_lines: tuple[str, ...] = ()
    """These lines left the system prompt or the task, and go to the end of the last message."""


JoinedTexts = Mapping[str, Sequence[str]]
"""A text that vLLM joins without a separator maps to the texts that the client wrote."""


def repair(
    request: ChatRequest, config: RepairsConfig, joined: JoinedTexts | None = None
) -> RepairedRequest:
    tools, messages = request.get("tools"), request.get("messages")
    if config.sort_tools and isinstance(tools, list):
        ordered = sorted(tools, key=tool_name)
        request = request if ordered == tools else {**request, "tools": ordered}
    moved: list[str] = []
    if isinstance(messages, list):
        start = system_message_count(messages)
        system, task = messages[:start], []
        if config.drop_system_lines or config.move_system_lines:
            lines = _LineRepair(config.drop_system_lines, config.move_system_lines, joined, moved)
            system = [lines.apply(message, "content") for message in system]
        if config.move_task_lines:
            lines = _LineRepair((), config.move_task_lines, joined, moved)
            task = [lines.apply(m, "content") for m in takewhile(_is_task, messages[start:])]
        if (opening := system + task) != messages[: len(opening)]:
            request = {**request, "messages": opening + messages[len(opening) :]}
    return RepairedRequest(request, tuple(moved))


def _is_task(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") != "assistant"


@dataclass(frozen=True, slots=True)
class _LineRepair:
    drop: Sequence[re.Pattern[str]]
    move: Sequence[re.Pattern[str]]
    joined: JoinedTexts | None
    moved: list[str]

    def apply(self, holder: Any, key: str) -> Any:
        value = holder.get(key) if isinstance(holder, dict) else None
        if isinstance(value, list) and key == "content":
            return {**holder, key: [self.apply(part, "text") for part in value]}
        if not isinstance(value, str):
            return holder
        pieces, separator = [], ""
        for text in (self.joined or {}).get(value, [value]):
            lines = list(map(self._rest, text.split("\n")))
            if staying := [line for line in lines if line is not None]:
                pieces += [separator, "\n".join(staying)]
                # The line break before a last line that went still parts this text from the next.
                separator = "\n" if lines[-1] is None else ""
        return {**holder, key: "".join(pieces)}

    def _rest(self, line: str) -> str | None:
        """Return what stays of a line, or None if all of it goes."""
        for patterns, taken in ((self.drop, []), (self.move, self.moved)):
            for pattern in patterns:
                if not (match := pattern.search(line.removesuffix("\r"))):
                    continue
                if match.groupdict().get(ONLY_GROUP) is None:
                    taken.append(match.string)
                    return None
                taken.append(match[ONLY_GROUP].strip())
                line = line[: match.start(ONLY_GROUP)] + line[match.end(ONLY_GROUP) :]
        return line
