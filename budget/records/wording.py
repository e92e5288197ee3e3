"""All the text that a cut puts into a prompt is here. It states facts, and never instructs."""

from collections.abc import Mapping

from budget.spans import NO_TURN, Kind, Span

BRIDGE = "[The conversation continued.]"
JOINER = "\n\n"
OUTPUT = " Output: "
MENTIONED = " Mentioned: "
FOLD_OPENING = "[Earlier replies were removed."
SUMMARY_OPENING = "\n[Summary of the conversation so far:\n"
ASKING = "This conversation no longer fits my memory. Which of your earlier messages may go?"
RETURN_CLOSING = "\n[End of the earlier text.]\n\n"
_REMOVED = {Kind.MEDIA: "An attachment", Kind.PASTED: "Pasted text"}
_MAX_ARGUMENT_CHARS = 300


def span_record(span: Span, notes: str = "") -> str:
    """Returns the text that replaces a cleared span."""
    if span.kind is Kind.REASONING or span.place or span.turn == NO_TURN:
        return ""
    if span.kind is Kind.PASSAGE and not span.tool:
        return "[Retrieved text was removed.]" + span.text[len(span.text.rstrip()) :][:2]
    if span.tool and span.kind is not Kind.MEDIA:
        result = "error" if span.is_error else "result"
        return f"[The {result} from {span.tool} was removed.{notes}]"
    return f"[{_REMOVED.get(span.kind, 'Text')} was removed.{notes}]"


def call_line(tool: str, times: int, errors: int) -> str:
    """Returns a tool's line in a fold's record. A call that was made may not have run."""
    outcome = f", with {errors} error{'s' * (errors > 1)}" if errors else ""
    return f"\n{tool} was called {_times(times)}{outcome}."


def removed_line(messages: int) -> str:
    return f" So {'was 1 other message' if messages == 1 else f'were {messages} other messages'}."


def excerpt(text: str, times: int, subject: str) -> str:
    """Returns a quote of results, with how many were alike or what the one call was about."""
    remark = f"and {times - 1} more like it" if times > 1 else subject and f"to {subject}"
    return f"“{text}” ({remark})" if remark else f"“{text}”"


def fold_record(
    calls: Mapping[str, int], errors: Mapping[str, int], removed: int, notes: Mapping[str, str]
) -> str:
    """Returns the record of folded turns. `notes` is by tool, with "" for the rest."""
    lines = {"": FOLD_OPENING + (removed_line(removed) if removed else "")}
    lines |= {tool: call_line(tool, times, errors.get(tool, 0)) for tool, times in calls.items()}
    return "".join(line + notes.get(tool, "") for tool, line in lines.items()) + "]"


def summary_record(summary: str) -> str:
    return f"{SUMMARY_OPENING}{summary}]"


def return_opening(result: Span, output: str | None, later_calls: Mapping[str, int]) -> str:
    """Returns the line before a result that returns, or before a call that had this `output`."""
    arguments = f" {result.arguments}" * (len(result.arguments) <= _MAX_ARGUMENT_CHARS)
    since = ", ".join(f"{tool} {_times(times)}" for tool, times in later_calls.items())
    changed = f" Later calls on the same subject may have changed it: {since}." if since else ""
    if output is not None:
        call = f"{result.tool}.{OUTPUT}“{output}”"
        return f"[Earlier arguments, repeated from turn {result.turn}: {call}.{changed}]\n"
    return (
        f"[Earlier result, repeated from turn {result.turn}: {result.tool}{arguments}.{changed}]\n"
    )


def base64_notice(chars: int) -> str:
    return f"[{chars} characters of base64 were removed.]"


def shrink_notice(missing: int, total: int, unit: str) -> str:
    return f"[Shortened to fit: {missing} of {total} {unit} are missing from the middle.]\n"


def gaps_notice(missing: int, total: int) -> str:
    return f"[Shortened to fit: {missing} of {total} lines are missing, where marked.]\n"


def passages_notice(missing: int, total: int) -> str:
    return f"\n\n[{missing} of {total} passages were removed.]"


def gap(missing: int, unit: str) -> str:
    return f"[… {missing} {unit} …]"


def _times(times: int) -> str:
    return "once" if times == 1 else f"{times} times"
