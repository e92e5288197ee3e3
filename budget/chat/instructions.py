"""Some tool calls load instructions, and must outlast other calls."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from budget.chat.blocks import split_blocks
from budget.chat.pieces import divide
from budget.spans import LASTING, LONG_TOKENS, Conversation, Kind, Span, Turn

_FILE = re.compile(r"\b(?:AGENTS|CLAUDE|GEMINI|SKILL)(?:\.\w+)?\.md\b")
_NAMING_CHARS = 400
_MAX_FILE_TOKENS = 8000
# Skills are pinned up to this share of the room, so that no number of them ends a conversation.
_PINNED_SHARE = 0.6
_CALL_TOKENS = 64


def names_instructions(text: str) -> bool:
    """Returns whether a command or a heading names a file of instructions for agents."""
    return ".md" in text and bool(_FILE.search(text))


class Skills(NamedTuple):
    """The texts of the pinned skills, and the room for more."""

    loaded: frozenset[str]
    left_tokens: float


def find_instructions(
    conversation: Conversation,
    keep_tools: Collection[str],
    budget: int,
    count: Callable[[str], int],
    known: Skills | None,
) -> Skills:
    """Gives instructions their kind, and pins skills. `known` stands for any earlier turns."""
    if known:
        loaded, left = set(known.loaded), known.left_tokens
    else:
        opening = sum(span.tokens for span in conversation.turns[0].spans if span.pinned)
        loaded, left = set(), (budget - conversation.fixed_tokens - opening) * _PINNED_SHARE
    for turn in conversation.turns:
        skills = []
        for span in tuple(turn.spans):
            if span.pinned and span.kind not in LASTING:
                span.kind = Kind.INSTRUCTIONS
            elif span.kind is not Kind.TOOL_RESULT or not span.tool:
                continue
            elif span.tool.casefold() in keep_tools:
                skills.append(span)
            elif _reads_instructions(span):
                span.kind = Kind.INSTRUCTIONS
            elif start := _attached_at(span):
                ranges = (Kind.TOOL_RESULT, 0, start), (Kind.INSTRUCTIONS, start, len(span.text))
                place = turn.spans.index(span)
                turn.spans[place : place + 1] = divide(span, ranges, count)
        if skills:
            left -= _pin_skills(turn, skills, loaded, left)
    return Skills(frozenset(loaded), left)


def _pin_skills(turn: Turn, skills: list[Span], loaded: set[str], left: float) -> int:
    """Pins the skills that are new and have room. Returns what that costs."""
    told = [s for s in turn.spans if s.kind in (Kind.USER_TEXT, Kind.PASTED) and not s.mark]
    if max(s.tokens for s in skills) < _CALL_TOKENS and sum(s.tokens for s in told) >= LONG_TOKENS:
        # The result only announces the skill, and the client sends its text as a user message.
        skills, turn.question = skills + told, ()
    # A skill's turn cannot be folded, so its reply and all of its calls stay too.
    spent, reply_tokens = 0, turn.reply_tokens
    for span in skills:
        span.kind = Kind.INSTRUCTIONS
        tokens = span.tokens + _CALL_TOKENS + (0 if spent else reply_tokens)
        if span.text not in loaded and spent + tokens <= left:
            span.pinned = True
            spent += tokens
            loaded.add(span.text)
    return spent


def _reads_instructions(result: Span) -> bool:
    if result.tokens > _MAX_FILE_TOKENS:
        return False
    return len(result.arguments) <= _NAMING_CHARS and names_instructions(result.arguments)


def _attached_at(result: Span) -> int:
    """Returns where a result's closing block begins, if the client put instructions in it, or 0."""
    text = result.text
    if not (text[-8:].rstrip().endswith(">") and names_instructions(text)):
        return 0
    start, _, tag = split_blocks(text)[-1]
    if not tag or result.tokens * (len(text) - start) > _MAX_FILE_TOKENS * len(text):
        return 0
    # A heading says where they come from. A name that is alone on its line is part of a listing.
    lines = text[start : start + _NAMING_CHARS].splitlines()
    return max(1, start) if any(" " in s.strip() and names_instructions(s) for s in lines) else 0
