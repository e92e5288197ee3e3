"""A decision is a tool's result that holds what the user said: an answer, a refusal or an approval.

Every client has its own tools and wording for these, so they are known by several signs. In doubt,
a short result is a decision. The cut bounds their share of a prompt.
"""

import re
from collections.abc import Callable, Iterable
from itertools import islice

from budget.chat.pieces import divide
from budget.prose import first_line, holds_prose, is_prose, parsed, strings
from budget.spans import Kind, Span, Turn

_SHORT_TOKENS, _MAX_TOKENS = 600, 8000
_OPENING_CHARS, _OPENING_LINES, _FOLLOWING_WORDS = 80, 3, 3
_MAX_QUESTION_CHARS = 600
_QUESTION_PROSE_SHARE = 0.6  # a question may name files and numbers
_SAMPLE_CHARS = 80

_USER = re.compile(
    r"(?<![\w/.-])(?:user|human|operator|usu[aá]rio|utilisateur|(?:be)?nutzer|utente|pengguna"
    r"|kullanıcı|người dùng)(?![\w/-]|\.\w)|пользовател|用户|用戶|使用者|ユーザ|사용자|المستخدم"
    r"|उपयोगकर्ता|ব্যবহারকারী",
    re.IGNORECASE,
)
# Tools and JSON keys have English names in most countries.
_VERDICT = re.compile(r"\b(?:approved|rejected|denied|declined?|refused)\b", re.IGNORECASE)
_ASKS_THE_USER = re.compile(r"(?:ask|request|prompt).?(?:user|human|follow)|clarif|elicit|approval")
_ASKS_SOMEONE = re.compile(r"(?<![a-z])ask|question|confirm")
_QUESTION_KEY = re.compile(r'"questions?"\s*:')
_MAY_ASK = re.compile(r"[?？؟]|\\u(?:ff1f|061f)", re.IGNORECASE)
_QUESTION_END = re.compile(r"[\w)\"'`»”] ?[?؟](?:\s|\Z)|？")
_NAMES_FILE = re.compile(r"\w[./]\w")


def find_decisions(turns: Iterable[Turn], count: Callable[[str], int]) -> None:
    """Gives decisions their kind, and reads the error flag of results that are MCP's JSON."""
    for turn in turns:
        for place, span in reversed(list(enumerate(turn.spans))):
            if span.kind is Kind.TOOL_RESULT and span.tool and span.text:
                span.is_error |= _flags_itself(span.text)
                if (is_sure := _is_the_users(span)) or _may_be_the_users(span):
                    span.kind, span.speaker = Kind.DECISION, "user" * is_sure
                    turn.spans[place : place + 1] = _without_repeat(span, count)


def _flags_itself(text: str) -> bool:
    if text[:1] != "{" or not ('"isError"' in text or '"is_error"' in text):
        return False
    value = parsed(text)
    holders = (value, value.get("result")) if isinstance(value, dict) else ()
    flags = (h.get(key) for h in holders if isinstance(h, dict) for key in ("isError", "is_error"))
    return any(flag is True for flag in flags)


def _is_the_users(result: Span) -> bool:
    if result.tokens > _MAX_TOKENS:
        return False
    if _ASKS_THE_USER.search(result.tool.lower()):
        return True
    if result.tokens <= _SHORT_TOKENS:
        if result.text[:1] == "{" and _VERDICT.search(result.text, 0, _OPENING_CHARS):
            return True
        texts = strings(parsed(result.text)) if _USER.search(result.text) else ()
        return any(map(_speaks_of_user, texts))
    # A document that was read may speak of the user too.
    is_read = len(result.arguments) < _MAX_QUESTION_CHARS and _NAMES_FILE.search(result.arguments)
    return (result.is_error or not is_read) and _speaks_of_user(first_line(result.text))


def _may_be_the_users(result: Span) -> bool:
    if result.tokens > _SHORT_TOKENS:
        return False
    if _VERDICT.search(result.text, 0, _OPENING_CHARS) or _ASKS_SOMEONE.search(result.tool.lower()):
        return True
    return _asks(result.arguments) or (result.is_error and holds_prose(result.text))


def _speaks_of_user(text: str) -> bool:
    """Returns whether an opening line is prose about the user. Code may follow, in their words."""
    for line in map(first_line, islice(text.splitlines(), _OPENING_LINES)):
        if found := _USER.search(line, 0, _OPENING_CHARS):
            following = line[found.end() :].split(" ", _FOLLOWING_WORDS)[:_FOLLOWING_WORDS]
            if is_prose(line[: found.end()] + " ".join(following)):
                return True
    return False


def _asks(arguments: str) -> bool:
    if _QUESTION_KEY.search(arguments):
        return True
    texts = strings(parsed(arguments)) if _MAY_ASK.search(arguments) else ()
    short = (text for text in texts if len(text) <= _MAX_QUESTION_CHARS)
    lines = (line for text in short for line in text.splitlines() if _QUESTION_END.search(line))
    return any(is_prose(line, _QUESTION_PROSE_SHARE) for line in lines)


def _without_repeat(decision: Span, count: Callable[[str], int]) -> list[Span]:
    """An approval may repeat what its call proposed. That part is an ordinary result."""
    text = decision.text
    proposal = max(strings(parsed(decision.arguments)), key=len, default="")
    start = text.find(proposal[:_SAMPLE_CHARS]) if decision.tokens > _SHORT_TOKENS else -1
    if start <= 0 or text[:1] == "{" or text[start:].strip() != proposal.strip():
        return [decision]
    return divide(
        decision, [(Kind.DECISION, 0, start), (Kind.TOOL_RESULT, start, len(text))], count
    )
