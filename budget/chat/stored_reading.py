"""The stored reading is how version 1 of the summary store divides and labels user messages.

Keys hash it, and a stored list of constraints covers just what it calls the user's. It must never
change, however the cut comes to read those messages.
"""

from collections.abc import Callable
from itertools import groupby

from budget.chat.blocks import split_blocks
from budget.chat.pieces import Range, by_message, charge_markup, divide
from budget.spans import Conversation, Kind, Span


def read_as_stored(conversation: Conversation, count: Callable[[str], int]) -> Conversation:
    """Divides the user messages of a conversation that comes straight from the parser."""
    has_task = False
    for turn in conversation.turns:
        messages, turn.spans = by_message(turn), []
        for spans in messages:
            if spans[0].speaker == "user":
                if has_task:
                    spans = _with_blocks(spans, count)
                else:
                    has_task = any(span.kind is not Kind.PASSAGE for span in spans)
                    for span in spans:
                        is_fixed = span.mark or span.kind is Kind.PASSAGE
                        span.kind = span.kind if is_fixed else Kind.USER_TEXT
                charge_markup(spans, [Kind.USER_TEXT])
            turn.spans += spans
    return conversation


def _with_blocks(parts: list[Span], count: Callable[[str], int]) -> list[Span]:
    """Blocks count as results if the message opens with one, and otherwise as pasted text."""
    spans, block_kind = [], None
    for part in parts:
        if part.kind is not Kind.USER_TEXT or not part.text or part.mark:
            spans.append(part)
            continue
        ranges: list[Range] = []
        for is_block, group in groupby(split_blocks(part.text), lambda piece: bool(piece.tag)):
            pieces = list(group)
            block_kind = block_kind or (Kind.TOOL_RESULT if is_block else Kind.PASTED)
            ranges.append((block_kind if is_block else Kind.USER_TEXT, pieces[0][0], pieces[-1][1]))
        spans += divide(part, ranges, count)
    return spans
