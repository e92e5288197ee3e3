"""A record says whether a call failed. That is read from the ends of its result."""

import re

_HEAD_CHARS, _TAIL_CHARS, _CAUSE_CHARS = 400, 200, 80
_EXIT = re.compile(
    r"\b(?:(?:exit(?:ed)?|finished|failed)(?: with)?(?: exit)?[ _]?(?:code|status)|return[ _]?code)"
    # Source code compares a status, and a manual goes on to explain it. 200 is HTTP's success.
    r"(?!\W*[=!<>]=)\W{1,4}?(?!200)(-?\d{1,3})\b(?! (?!in |after )[a-z])",
    re.IGNORECASE,
)
_ERROR_OPENING = re.compile(
    r"\s*(?:<\w*error>|[\w.]*(?:error|exception): |traceback \(|错误[:：]"
    # A title such as "Error handling" has no colon, and other lines follow it.
    r"|\[?(?:error|exception|fatal|failed|failure)(?:[]:\r\n]| to | [^\n]*(?::|\s*\Z)))",
    re.IGNORECASE,
)
_ERROR_FIELD = re.compile(
    r'\s*\{[^{\[]{0,200}?"(?:(?:errors?|错误)"\s*:\s*(?!null|false|""|0|\[\]|\{\}|\s)'
    r'|(?:success|ok)"\s*:\s*false|(?:is_?error)"\s*:\s*true|status"\s*:\s*"(?:error|fail))',
    re.IGNORECASE,
)
_HEADER = re.compile(r"(?:[A-Z][A-Za-z ]{0,30}:[^\n]{0,60}\n){0,6}")


def failure(result: str) -> str:
    """Returns in a few words how a result says that its call failed, or "" if it does not."""
    head, tail = result[:_HEAD_CHARS], result[-_TAIL_CHARS:].rstrip().rpartition("\n")[2]
    if found := _EXIT.search(head) or _EXIT.search(tail):
        return f"exit code {found[1]}" if int(found[1]) else ""
    if _ERROR_OPENING.match(head) or _ERROR_FIELD.match(head):
        return f"“{' '.join(head.split())[:_CAUSE_CHARS]}”"
    return ""


def without_envelope(result: str) -> str:
    """Drops the fields around a command's exit status, such as its duration. They name nothing."""
    before = _HEADER.match(result)
    assert before
    line_end = result.find("\n", before.end(), before.end() + _CAUSE_CHARS)
    stop = line_end + 1 if line_end >= 0 else before.end() + _CAUSE_CHARS
    if not _EXIT.search(result, 0, stop):
        return result
    start = stop if _EXIT.search(result, before.end(), stop) else before.end()
    fields, opening, output = result[start : start + _HEAD_CHARS].partition("Output:\n")
    is_envelope = opening and _HEADER.fullmatch(fields)
    return output + result[start + _HEAD_CHARS :] if is_envelope else result[start:]
