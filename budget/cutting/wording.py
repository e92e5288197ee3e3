"""All the text that a cut puts into a prompt is here. It states facts, and never instructs."""

from collections.abc import Mapping

from budget.cutting.spans import NO_TURN, Kind, Span

BRIDGE = "[The conversation continued.]"
JOINER = "\n\n"
MENTIONED = " Mentioned: "
FOLD_OPENING = "[Earlier replies were removed."
SUMMARY_OPENING = "\n[Summary of the conversation so far:\n"


def span_record(span: Span, identifiers: str = "") -> str:
    if span.kind is Kind.REASONING or span.rank or span.turn == NO_TURN:
        return ""
    if span.kind is Kind.PASSAGE and not span.tool:
        return "[Retrieved text was removed.]" + span.text[len(span.text.rstrip()) :][:2]
    if span.kind is Kind.MEDIA:
        fact = "An attachment was removed."
    elif span.kind is Kind.PASTED:
        fact = "Pasted text was removed."
    else:
        fact = f"{span.tool or 'The command'} ran; its result was removed."
    return f"[{fact}{MENTIONED}{identifiers}]" if identifiers else f"[{fact}]"


def call_line(tool: str, times: int) -> str:
    return f"\n{tool} ran {'once' if times == 1 else f'{times} times'}."


def fold_record(calls: Mapping[str, int], identifiers: Mapping[str, str]) -> str:
    """Returns the record of folded turns. `identifiers` is by tool, with "" for the rest."""
    lines = {"": FOLD_OPENING} | {tool: call_line(tool, times) for tool, times in calls.items()}
    for tool in filter(identifiers.get, lines):
        lines[tool] += MENTIONED + identifiers[tool]
    return "".join(lines.values()) + "]"


def summary_record(summary: str) -> str:
    return f"{SUMMARY_OPENING}{summary}]"


def shrink_notice(missing: int, total: int, unit: str) -> str:
    return f"[Shortened to fit: {missing} of {total} {unit} are missing from the middle.]\n"


def passages_notice(missing: int, total: int) -> str:
    return f"\n\n[{missing} of {total} passages were removed.]"


def gap(missing: int, unit: str) -> str:
    return f"[… {missing} {unit} …]"
