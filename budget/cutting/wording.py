"""All the text that a cut puts into a prompt is here. It states facts, and never instructs."""

from collections.abc import Mapping

from budget.cutting.spans import NO_TURN, Kind, Span

BRIDGE = "[The conversation continued.]"
JOINER = "\n\n"
MENTIONED = " Mentioned: "
FOLD_OPENING = "[Earlier replies were removed."
SUMMARY_OPENING = "\n[Summary of the conversation so far:\n"
ASKING = "This conversation no longer fits my memory. Which of your earlier messages may go?"
_REMOVED = {Kind.MEDIA: "An attachment", Kind.PASTED: "Pasted text"}


def span_record(span: Span, notes: str = "") -> str:
    """Returns the text that replaces a cleared span. `notes` are its failure and identifiers."""
    if span.kind is Kind.REASONING or span.rank or span.turn == NO_TURN:
        return ""
    if span.kind is Kind.PASSAGE and not span.tool:
        return "[Retrieved text was removed.]" + span.text[len(span.text.rstrip()) :][:2]
    if span.tool and span.kind is not Kind.MEDIA:
        return f"[{span.tool} ran; its result was removed.{notes}]"
    return f"[{_REMOVED.get(span.kind, 'Text')} was removed.{notes}]"


def call_line(tool: str, times: int) -> str:
    return f"\n{tool} ran {'once' if times == 1 else f'{times} times'}."


def removed_line(messages: int) -> str:
    return f" So {'was 1 other message' if messages == 1 else f'were {messages} other messages'}."


def failure_note(times: int, last: str) -> str:
    return f" Failed: {last}." if times == 1 else f" Failed {times} times, last: {last}."


def fold_record(calls: Mapping[str, int], removed: int, notes: Mapping[str, str]) -> str:
    """Returns the record of folded turns. `notes` is by tool, with "" for the rest."""
    lines = {"": FOLD_OPENING + (removed_line(removed) if removed else "")}
    lines |= {tool: call_line(tool, times) for tool, times in calls.items()}
    return "".join(line + notes.get(tool, "") for tool, line in lines.items()) + "]"


def summary_record(summary: str) -> str:
    return f"{SUMMARY_OPENING}{summary}]"


def shrink_notice(missing: int, total: int, unit: str) -> str:
    return f"[Shortened to fit: {missing} of {total} {unit} are missing from the middle.]\n"


def passages_notice(missing: int, total: int) -> str:
    return f"\n\n[{missing} of {total} passages were removed.]"


def gap(missing: int, unit: str) -> str:
    return f"[… {missing} {unit} …]"
