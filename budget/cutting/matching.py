"""A long result that cannot stay whole keeps the lines that best match the work at hand."""

from collections.abc import Callable
from itertools import groupby

import numpy as np

from budget.bm25 import Segment, scores
from budget.records import wording

_PASSAGE_LINES = 8
# Work goes on near where it was, so a passage gains from matches up to this many passages away.
_REACH = 6
_ATTEMPTS = 4


def matching_lines(text: str, query: str, tokens: int, count: Callable[[str], int]) -> str:
    """Returns a notice and the runs of lines that fit, or "" if the text has no such lines."""
    lines = text.split("\n")
    starts = range(0, len(lines), _PASSAGE_LINES)
    passages = ["\n".join(lines[start : start + _PASSAGE_LINES]) for start in starts]
    own = scores([Segment(passages)], query, 1)
    if not own.any() or text.lstrip().startswith(("{", "[", '"')):
        return ""
    weights = 1 - np.abs(np.arange(-_REACH, _REACH + 1)) / (_REACH + 1)
    total = np.convolve(own**2, weights)[_REACH:-_REACH]
    order = np.argsort(-total, kind="stable")
    filled = np.cumsum([len(passages[place]) + 1 for place in order])
    chars = len(text) * tokens / count(text)
    for _ in range(_ATTEMPTS):
        chosen = set(order[filled <= chars].tolist())
        shorter = _joined(lines, chosen)
        if (got := count(shorter)) <= tokens:
            return shorter if chosen else ""
        chars *= 0.97 * tokens / got
    return ""


def _joined(lines: list[str], passages: set[int]) -> str:
    written, missing = [], 0
    for stays, numbers in groupby(range(len(lines)), lambda n: n // _PASSAGE_LINES in passages):
        run = [lines[number] for number in numbers]
        written += run if stays else [wording.gap(len(run), "lines")]
        missing += 0 if stays else len(run)
    return wording.gaps_notice(missing, len(lines)) + "\n".join(written)
