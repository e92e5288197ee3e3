"""An excerpt is what a record quotes of a result: all of a short one, or how a long one ended up.

The patterns here only choose what to quote. A record draws no conclusion from them.
"""

import re
from typing import NamedTuple

from budget.prose import first_line, is_prose, parsed, strings

_HEAD_CHARS, _TAIL_CHARS, _LINE_CHARS = 400, 200, 80
_EXCERPT_CHARS, _WHOLE_CHARS = 160, 2400
_EXIT = re.compile(
    r"\b(?:(?:exit(?:ed)?|finished|failed)(?: with)?(?: exit)?[ _]?(?:code|status)|return[ _]?code)"
    # Source code compares a status, and a manual goes on to explain it. 200 is HTTP's success.
    r"(?!\W*[=!<>]=)\W{1,4}?(?!200)(-?\d{1,3})\b(?! (?!in |after )[a-z])",
    re.IGNORECASE,
)
_ERROR = re.compile(
    r"\s*(?:<\w*error>|[\w.]*(?:error|exception): |traceback \(|错误[:：]"
    # A title such as "Error handling" has no colon, and other lines follow it.
    r"|\[?(?:error|exception|fatal|failed|failure)(?:[]:\r\n]| to | [^\n]*(?::|\s*\Z))"
    r'|\{[^{\[]{0,200}?"(?:(?:errors?|错误)"\s*:\s*(?!null|false|""|0|\[\]|\{\}|\s)'
    r'|(?:success|ok)"\s*:\s*false|status"\s*:\s*"(?:error|fail)))',
    re.IGNORECASE,
)
_HEADER = re.compile(r"(?:[A-Z][A-Za-z ]{0,30}:[^\n]{0,200}\n){0,6}")
# A bare number is no name: it may be the number of failures.
_NAME = re.compile(r"(?<!\S)(?:\S*/\S*|\S+\.[a-z]+|[#A-Z]\S*\d\S*)")


class Excerpt(NamedTuple):
    text: str
    may_be_failure: bool


def excerpt(result: str, *, is_whole: bool, is_error: bool) -> Excerpt:
    """Returns what to quote of a result, which may be nothing."""
    head, last_line = result[:_HEAD_CHARS], result[-_TAIL_CHARS:].rstrip().rpartition("\n")[2]
    status = _EXIT.search(head) or _EXIT.search(last_line)
    if not (status and int(status[1])):
        status = None
    may_be_failure = is_error or bool(status or _ERROR.match(head))
    if is_whole:
        text = result if status else without_envelope(result)
        return Excerpt(clipped(text, _WHOLE_CHARS) if first_line(text) else "", may_be_failure)
    if status:
        start = status.string.rfind("\n", 0, status.start()) + 1
        line = status.string[max(start, status.start() - _LINE_CHARS) :].partition("\n")[0]
        return Excerpt(clipped(line, _EXCERPT_CHARS), True)
    if is_error:  # MCP wraps the message in JSON
        return Excerpt(clipped(max(strings(parsed(result)), key=len, default=head)), True)
    if may_be_failure:
        return Excerpt(clipped(head), True)
    line = first_line(result)
    return Excerpt(clipped(line) if is_prose(line) else "", False)


def form(text: str) -> str:
    """Returns an excerpt's words without its paths and ids, or all of it if it is not prose."""
    words = " ".join(_NAME.sub("", text).split())
    return words if is_prose(words) else text


def without_envelope(result: str) -> str:
    """Drops the fields around a command's exit status, such as its duration. They name nothing."""
    before = _HEADER.match(result)
    assert before
    line_end = result.find("\n", before.end(), before.end() + _LINE_CHARS)
    stop = line_end + 1 if line_end >= 0 else before.end() + _LINE_CHARS
    if result[:1] == "{" or not _EXIT.search(result, 0, stop):
        return result
    start = stop if _EXIT.search(result, before.end(), stop) else before.end()
    fields, opening, output = result[start : start + _HEAD_CHARS].partition("Output:\n")
    is_envelope = opening and _HEADER.fullmatch(fields)
    return output + result[start + _HEAD_CHARS :] if is_envelope else result[start:]


def clipped(text: str, chars: int = _EXCERPT_CHARS) -> str:
    """Returns the text on one line. It cannot close its quotation marks, or open a tag."""
    line = " ".join(text[: 2 * chars].split()).replace("”", '"').replace("<|", "<\\|")
    return line if len(line) <= chars else line[:chars] + "…"
