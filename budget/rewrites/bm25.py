"""A long document is split into passages, which BM25 ranks against a question."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator

_BREAKS = ("\n\n", "\n\r\n", "\\n", "\n", "。", ". ", "！", "？", "；", "，", " ")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TERM = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_MAX_QUESTION_CHARS = 4096
_LEAST_SHARE_OF_BEST = 0.3


def split_evenly(text: str, chars: int) -> Iterator[str]:
    """Yields pieces of at most this length, each ending at the best break in its second half."""
    start = 0
    while start < len(text):
        stop = start + chars
        if stop < len(text):
            found = ((text.rfind(mark, start + chars // 2, stop), mark) for mark in _BREAKS)
            stop = next((at + len(mark) for at, mark in found if at >= 0), stop)
        if piece := text[start:stop].strip():
            yield piece
        start = stop


class Bm25Index:
    def __init__(self, passages: list[str]) -> None:
        # It brings numpy, which a gateway that never searches should not pay for.
        import bm25s  # type: ignore[import-untyped]

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets itself to DEBUG
        terms = [_terms(passage) or ["-"] for passage in passages]
        spread = Counter(term for found in terms for term in set(found))
        # A word that is in most passages picks none of them, in any language.
        self._selective = {term for term, times in spread.items() if times <= (len(terms) + 1) // 2}
        self._selective.difference_update(bm25s.stopwords.STOPWORDS_EN_PLUS)
        self._bm25 = bm25s.BM25()
        self._bm25.index(terms, show_progress=False)

    def best(self, question: str, number: int) -> list[int]:
        """Returns the indexes of the passages that match well, best first."""
        asked = dict.fromkeys(_terms(question[-_MAX_QUESTION_CHARS:]))
        if not (terms := [term for term in asked if term in self._selective]):
            return []
        scores: list[float] = self._bm25.get_scores(terms).tolist()
        ranked = sorted(range(len(scores)), key=lambda place: -scores[place])[:number]
        return [place for place in ranked if scores[place] >= max(scores) * _LEAST_SHARE_OF_BEST]


def _terms(text: str) -> list[str]:
    """Returns the words of a text, or pairs of characters in scripts that do not separate words."""
    terms = []
    for run, word in _TERM.findall(unicodedata.normalize("NFKC", text).casefold()):
        if word:
            terms.append(word.removesuffix("s") if len(word) > 3 else word)
        else:
            terms += [run[start : start + 2] for start in range(max(1, len(run) - 1))]
    return terms
