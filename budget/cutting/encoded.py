"""Base64 costs many tokens, and no model can read it."""

import re

from budget.records.wording import base64_notice

LEAST_CHARS = 1024
_LEAST_LINE_CHARS = 60
# A run may be wrapped into lines, and JSON may escape its slashes and line ends.
_CHARACTER = r"(?:[A-Za-z0-9+/_-]++|\\++/)"
_LINE = rf"(?=[A-Za-z0-9+/_\\-]{{{_LEAST_LINE_CHARS}}}){_CHARACTER}++"
_RUN = re.compile(
    rf"(?:(?<![\\A-Za-z0-9+/_-])|(?<=\\[nt])){_LINE}(?:(?:\r?\n|(?:\\++r)?\\++n){_LINE})*+=*"
)
_CLASSES = tuple(map(re.compile, ("[A-Z]", "[a-z]", "[0-9]")))
_LEAST_CAPITALS_SHARE = 0.2


def without_base64(text: str) -> str:
    """Returns the text with a notice for each long run of base64, or "" if it has none."""
    # Splitting is many times quicker than the pattern. A line's end takes up to two characters.
    lengths = [chars + 2 for chars in map(len, text.split()) if chars >= _LEAST_LINE_CHARS]
    if sum(lengths) < LEAST_CHARS:
        return ""
    shorter = _RUN.sub(_notice, text)
    return shorter if len(shorter) < len(text) else ""


def _notice(run: re.Match[str]) -> str:
    """A gene, a hex dump or a list of paths has the same characters, in other proportions."""
    text = run[0]
    if len(text) < LEAST_CHARS or not all(pattern.search(text) for pattern in _CLASSES):
        return text
    capitals = sum(map(str.isupper, text[:LEAST_CHARS]))
    return base64_notice(len(text)) if capitals >= LEAST_CHARS * _LEAST_CAPITALS_SHARE else text
