"""Repairs what clients change in their prefix. Pure, and safe on a malformed request."""

import re
from collections.abc import Sequence
from typing import Any

from budget.prompt import Request
from gateway.insight.config import RepairsConfig
from gateway.insight.messages import system_count, tool_name


def repair(request: Request, config: RepairsConfig) -> Request:
    """What to fit and forward: the very object that was given, if nothing changed."""
    repaired, moved = split(request, config)
    if not moved:
        return repaired
    messages = list(repaired["messages"])
    # A last message of the assistant's is one that the model is to continue.
    for index in reversed(range(len(messages))):
        message = messages[index]
        if isinstance(message, dict) and message.get("role") != "assistant":
            messages[index] = _with_text(message, "\n".join(moved))
            break
    return {**repaired, "messages": messages}


def steady(request: Request, config: RepairsConfig) -> Request:
    """The repaired request without its moved lines, which is what the next turn will extend."""
    return split(request, config)[0]


def split(request: Request, config: RepairsConfig) -> tuple[Request, list[str]]:
    """The steady request, and the lines that are to move."""
    tools, messages = request.get("tools"), request.get("messages")
    if config.sort_tools and isinstance(tools, list):
        ordered = sorted(tools, key=tool_name)
        request = request if ordered == tools else {**request, "tools": ordered}
    moved: list[str] = []
    if (config.drop_system_lines or config.move_system_lines) and isinstance(messages, list):
        system = messages[: system_count(messages)]
        kept = [_without_lines(message, "content", config, moved) for message in system]
        if kept != system:
            request = {**request, "messages": kept + messages[len(system) :]}
    return request, moved


def _without_lines(holder: Any, key: str, config: RepairsConfig, moved: list[str]) -> Any:
    value = holder.get(key) if isinstance(holder, dict) else None
    if isinstance(value, list) and key == "content":
        return {**holder, key: [_without_lines(part, "text", config, moved) for part in value]}
    if not isinstance(value, str):
        return holder
    kept = []
    for line in value.split("\n"):
        bare = line.removesuffix("\r")
        if _matches(bare, config.drop_system_lines):
            continue
        if _matches(bare, config.move_system_lines):
            moved.append(bare)
        else:
            kept.append(line)
    return {**holder, key: "\n".join(kept)}


def _matches(line: str, patterns: Sequence[re.Pattern[str]]) -> bool:
    return any(pattern.search(line) for pattern in patterns)


def _with_text(message: dict[str, Any], text: str) -> dict[str, Any]:
    content = message.get("content")
    if isinstance(content, list):
        return {**message, "content": [*content, {"type": "text", "text": text}]}
    if isinstance(content, str | None):
        return {**message, "content": f"{content}\n\n{text}" if content else text}
    return message
