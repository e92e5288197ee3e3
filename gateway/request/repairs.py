"""Repairs undo what clients change in their prefix. They are safe on a malformed request."""

from dataclasses import dataclass
from typing import Any

from budget.serving import ChatRequest, system_message_count, tool_name
from gateway.config import RepairsConfig


@dataclass(frozen=True, slots=True)
class RepairedRequest:
    request: ChatRequest
    """The next turn will extend this request. It is the client's own object if nothing changed."""
    moved_lines: tuple[str, ...] = ()
    """These lines left the system prompt, and go to the end of the last message."""


def repair(request: ChatRequest, config: RepairsConfig) -> RepairedRequest:
    tools, messages = request.get("tools"), request.get("messages")
    if config.sort_tools and isinstance(tools, list):
        ordered = sorted(tools, key=tool_name)
        request = request if ordered == tools else {**request, "tools": ordered}
    moved: list[str] = []
    if (config.drop_system_lines or config.move_system_lines) and isinstance(messages, list):
        system = messages[: system_message_count(messages)]
        kept = [_without_lines(message, "content", config, moved) for message in system]
        if kept != system:
            request = {**request, "messages": kept + messages[len(system) :]}
    return RepairedRequest(request, tuple(moved))


def _without_lines(holder: Any, key: str, config: RepairsConfig, moved: list[str]) -> Any:
    value = holder.get(key) if isinstance(holder, dict) else None
    if isinstance(value, list) and key == "content":
        return {**holder, key: [_without_lines(part, "text", config, moved) for part in value]}
    if not isinstance(value, str):
        return holder
    kept = []
    for line in value.split("\n"):
        bare = line.removesuffix("\r")
        if any(pattern.search(bare) for pattern in config.drop_system_lines):
            continue
        if any(pattern.search(bare) for pattern in config.move_system_lines):
            moved.append(bare)
        else:
            kept.append(line)
    return {**holder, key: "\n".join(kept)}
