"""Some tool calls load instructions or set the agent's plan, and must outlast other calls."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache

from budget.chat.blocks import split_blocks
from budget.chat.pieces import divide
from budget.cutting.spans import KEPT, Conversation, Kind

_FILE = re.compile(r"\b(?:AGENTS|CLAUDE|GEMINI|SKILL)(?:\.\w+)?\.md\b")
_PLAN_TOOL = re.compile(r"(?=.*(?:write|update|set))(?:.*todo|(?:.*[\W_])?plan$)")
_NAMING_CHARS = 400
_MAX_FILE_TOKENS = 8000
# Skills are pinned up to this share of the room, so that no number of them ends a conversation.
_PINNED_SHARE = 0.6
_CALL_TOKENS = 64


def names_instructions(text: str) -> bool:
    """Returns whether a command or a heading names a file of instructions for agents."""
    return ".md" in text and bool(_FILE.search(text))


def find_instructions(
    conversation: Conversation,
    keep_tools: Collection[str],
    budget: int,
    count: Callable[[str], int],
) -> None:
    """Gives instructions their kind, and notes the turns that set a plan."""
    loaded: set[str] = set()
    opening = sum(span.tokens for span in conversation.turns[0].spans if span.pinned)
    left = (budget - conversation.fixed_tokens - opening) * _PINNED_SHARE
    for turn in conversation.turns:
        reading = set()
        for span in tuple(turn.spans):
            if span.pinned and span.kind not in KEPT:
                span.kind = Kind.INSTRUCTIONS
            elif span.kind is Kind.TOOL_CALL:
                turn.sets_plan |= _sets_plan(span.tool)
                if len(span.text) <= _NAMING_CHARS and names_instructions(span.text):
                    reading.add(span.tool)
            elif span.kind is not Kind.TOOL_RESULT or not span.tool:
                continue
            elif span.tool.casefold() in keep_tools:
                # A skill that is loaded again adds nothing, so only its first copy is pinned.
                span.kind = Kind.INSTRUCTIONS
                if span.text not in loaded and span.tokens + _CALL_TOKENS <= left:
                    span.pinned = True
                    left -= span.tokens + _CALL_TOKENS
                    loaded.add(span.text)
            elif span.tool in reading and span.tokens <= _MAX_FILE_TOKENS:
                span.kind = Kind.INSTRUCTIONS
            elif start := _attached_at(span.text):
                ranges = (Kind.TOOL_RESULT, 0, start), (Kind.INSTRUCTIONS, start, len(span.text))
                place = turn.spans.index(span)
                turn.spans[place : place + 1] = divide(span, ranges, count)


@lru_cache(1024)
def _sets_plan(tool: str) -> bool:
    return len(tool) <= _NAMING_CHARS and bool(_PLAN_TOOL.match(tool.casefold()))


def _attached_at(text: str) -> int:
    """Returns where a result's closing block begins, if the client put instructions in it, or 0."""
    if not (text[-8:].rstrip().endswith(">") and names_instructions(text)):
        return 0
    start, _, tag = split_blocks(text)[-1]
    return max(1, start) if tag and names_instructions(text[start : start + _NAMING_CHARS]) else 0
