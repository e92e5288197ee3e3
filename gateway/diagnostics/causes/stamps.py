"""A stamp is a short sentence or line with a number in it, such as a clock or a request id.

Its pattern goes into reports, which hold no prompt text. So it spells out only the common words
listed here, and has the length of any other. Neighbouring parts of a pattern match different
characters, so that no line makes it backtrack for long.
"""

import re

_MAX_CHARS = 120
_DISTINCTIVE_NUMBERS = 3  # as in a date, or a time with seconds
_LABELS = re.compile(
    "the|is|it|s|and|current|currently|local|system|server|now|today|date|time|datetime|timestamp"
    "|clock|unix|epoch|utc|gmt|request|session|trace|run|turn|step|id|uuid|nonce|当前时间",
    re.IGNORECASE,
)
_CALENDAR = re.compile(
    "[ap]m|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|(jan|feb)(r?uary)?|mar(ch)?"
    "|apr(il)?|may|june?|july?|aug(ust)?|(sept?|oct|nov|dec)(ember|ober)?",
    re.IGNORECASE,
)
_TOKEN = re.compile(
    r"(?P<value>(?=[A-Za-z\d-]*\d)[A-Za-z\d]+(?:-[A-Za-z\d]+)*)"
    r"|(?P<word>[A-Za-z]+|[^\W\dA-Za-z_]+)|.",
    re.DOTALL,
)


def is_stamp(text: str) -> bool:
    return len(text) <= _MAX_CHARS and any(map(str.isdecimal, text))


def is_bare(stamp: str) -> bool:
    """Whether the stamp says nothing besides its label and its value."""
    return all(_is_common(token["word"]) for token in _TOKEN.finditer(stamp) if token["word"])


def is_distinctive(stamp: str) -> bool:
    """Whether the stamp's label or its shape tells it from other clients' lines."""
    tokens = list(_TOKEN.finditer(stamp))
    first_value = next(place for place, token in enumerate(tokens) if token["value"])
    label = [token["word"] for token in tokens[:first_value] if token["word"]]
    numbers = sum(len(token["value"].split("-")) for token in tokens if token["value"])
    return numbers >= _DISTINCTIVE_NUMBERS or (bool(label) and all(map(_is_common, label)))


def pattern(stamp: str) -> str:
    """Return a regular expression, without anchors, for the stamp with any value."""
    return _TOKEN.sub(_token_pattern, stamp)


def _is_common(word: str) -> bool:
    return bool(_LABELS.fullmatch(word) or _CALENDAR.fullmatch(word))


def _token_pattern(token: re.Match[str]) -> str:
    if value := token["value"]:
        parts = value.split("-")
        if all(map(str.isdecimal, parts)):
            return "-".join([r"\d+"] * len(parts))
        if len(parts) > 1:
            return "-".join([r"[A-Za-z\d]+"] * len(parts))
        return r"[A-Za-z]*\d[A-Za-z\d]*"
    if not (word := token["word"]):
        return " " if token[0] == " " else re.escape(token[0])
    if _LABELS.fullmatch(word):
        return word
    letter = "[A-Za-z]" if word.isascii() else r"[^ -~\d]"
    return letter + ("{2,9}" if _CALENDAR.fullmatch(word) else f"{{{len(word)}}}")
