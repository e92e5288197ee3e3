"""A decision is a tool's result that holds what the user said: an answer, a refusal or an approval.

Every client has its own tools and wording for these, so they are known by their form. In doubt, a
short result is a decision. The cut bounds their share of a prompt.
"""

import re
from collections.abc import Iterable

from budget.prose import first_line, holds_prose, is_prose, parsed, strings
from budget.spans import Kind, Span, Turn

_MAX_TOKENS = 600
_MAX_QUESTION_CHARS = 600
_OPENING_CHARS, _FOLLOWING_WORDS = 80, 3
_MAY_ASK = re.compile(r"[?？؟]|\\u(?:ff1f|061f)", re.IGNORECASE)
_ASKS = re.compile(r"[\w)\"'`»”] ?[?؟](?:\s|\Z)|？")
_QUESTION_KEY = re.compile(r'"questions?"\s*:')
_QUESTION_PROSE_SHARE = 0.6  # a question may name files and numbers
_USER = re.compile(
    r"(?<![\w/.-])(?:user|human|operator|usu[aá]rio|utilisateur|(?:be)?nutzer|utente|pengguna"
    r"|kullanıcı|người dùng)(?![\w/-]|\.\w)|пользовател|用户|用戶|使用者|ユーザ|사용자|المستخدم"
    r"|उपयोगकर्ता|ব্যবহারকারী",
    re.IGNORECASE,
)
_ERROR_FLAG = re.compile(r'"is_?error"\s*:\s*true', re.IGNORECASE)
_FLAG_CHARS = 200


def find_decisions(turns: Iterable[Turn]) -> None:
    """Gives decisions their kind, and reads the error flag of results that are MCP's JSON."""
    for turn in turns:
        for span in turn.spans:
            if span.kind is Kind.TOOL_RESULT and span.tool:
                span.is_error |= _flags_itself(span.text)
                if span.text and _is_decision(span):
                    span.kind = Kind.DECISION


def _flags_itself(text: str) -> bool:
    if text[:1] != "{" or not _ERROR_FLAG.search(text[:_FLAG_CHARS] + text[-_FLAG_CHARS:]):
        return False
    value = parsed(text)
    return isinstance(value, dict) and True in (value.get("isError"), value.get("is_error"))


def _is_decision(result: Span) -> bool:
    if result.tokens > _MAX_TOKENS:
        # An approval may repeat what the call proposed, and a reason may hold a pasted log.
        is_repeat = len(result.text) < 2 * len(result.arguments)
        return (is_repeat or result.is_error) and _speaks_of_user(first_line(result.text))
    if _asks(result.arguments):
        return True
    if result.is_error and holds_prose(result.text):
        return True
    lines = map(first_line, strings(parsed(result.text)))
    return bool(_USER.search(result.text)) and any(map(_speaks_of_user, lines))


def _speaks_of_user(line: str) -> bool:
    """The user's own words may follow, and they may be code."""
    if not (found := _USER.search(line, 0, _OPENING_CHARS)):
        return False
    following = line[found.end() :].split(" ", _FOLLOWING_WORDS)[:_FOLLOWING_WORDS]
    return is_prose(line[: found.end()] + " ".join(following))


def _asks(arguments: str) -> bool:
    if _QUESTION_KEY.search(arguments):
        return True
    texts = strings(parsed(arguments)) if _MAY_ASK.search(arguments) else ()
    asking = (text for text in texts if len(text) <= _MAX_QUESTION_CHARS and _ASKS.search(text))
    return any(is_prose(first_line(text), _QUESTION_PROSE_SHARE) for text in asking)
