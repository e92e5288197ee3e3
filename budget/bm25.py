"""BM25 over segments that are indexed apart, so that a growing text is not indexed again."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from Stemmer import Stemmer
from xxhash import xxh32_intdigest

from budget.stopwords import STOP_CHARACTERS, STOPWORDS

_K1, _B = 1.2, 0.75
_BREAKS = ("\n\n", "\n\r\n", "\\n", "\n", "。", ". ", "! ", "? ", "！", "？", "；", "，", " ")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Scripts that do not separate words give every pair of neighbours, or a character that is alone.
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # their vowel signs are no letters to `\w`
_WORD = re.compile(rf"[{_INDIC}]+|[^\W_{_UNSPACED}{_INDIC}]+")
_ASCII_WORDS = "".join(c if c.isalnum() else " " for c in map(chr, range(128)))
_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{2}}|(?<![{_UNSPACED}])[{_UNSPACED}]))")
# Between kana, one character is a word.
_KANJI = re.compile("(?<![\u3400-\u9fff])[\u3400-\u9fff](?=[\u3040-\u30ff])")
_ARABIC_VOWELS = re.compile("[\u064b-\u0652]")
_ACCENTS = re.compile("[\u0300-\u036f]")
# A word's script chooses its stemmer. What a stemmer leaves of other languages' endings goes when
# the stem is cut to the script's length.
_STEMMING = {
    "CYRILLIC": ("russian", 6),
    "ARABIC": ("arabic", 6),
    "DEVANAGARI": ("hindi", 6),
    "BENGALI": ("english", 4),
}
_OTHER_STEMMING = ("english", 6)
_MAX_QUESTION_CHARS = 4096
_HANDFUL = 3


def passage_ranges(text: str, chars: int, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Yields ranges of at most this length, each ending at the best break in its second half."""
    while start < stop:
        end = min(start + chars, stop)
        if end < stop:
            found = ((text.rfind(mark, start + chars // 2, end), mark) for mark in _BREAKS)
            end = next((at + len(mark) for at, mark in found if at >= 0), end)
        if not text[start:end].isspace():
            yield start, end
        start = end


class Segment:
    """A segment is the postings of some passages, sorted by the hash of their term."""

    def __init__(self, passages: Sequence[str]) -> None:
        words = [_words(passage) for passage in passages]
        terms = _terms(set().union(*words))
        keys = [
            terms[word] << 32 | place
            for place, found in enumerate(words)
            for word in found
            if word in terms
        ]
        postings, counts = np.unique(np.array(keys, np.uint64), return_counts=True)
        self.terms = (postings >> np.uint64(32)).astype(np.uint32)
        self.places = postings.astype(np.uint32)
        self.counts = np.minimum(counts, 255).astype(np.uint8)
        self.lengths = np.bincount(self.places, counts, len(passages))
        self.bytes = sum(a.nbytes for a in (self.terms, self.places, self.counts, self.lengths))


def scores(segments: Sequence[Segment], question: str, rare_share: float) -> NDArray[np.float64]:
    """Returns the score of each passage, in order. A term that most passages have scores none.

    Nothing matches unless some term is in at most `rare_share` of the passages, or in a handful.
    """
    lengths = np.concatenate([np.zeros(0), *(segment.lengths for segment in segments)])
    if len(question) > _MAX_QUESTION_CHARS:
        half = _MAX_QUESTION_CHARS // 2
        question = f"{question[:half]} {question[-half:]}"
    asked = np.array(sorted(set(_terms(set(_words(question))).values())), np.uint32)
    if not (lengths.any() and asked.size):
        return np.zeros(len(lengths))
    found, offset = [], 0
    for segment in segments:
        first = segment.terms.searchsorted(asked)
        sizes = segment.terms.searchsorted(asked, "right") - first
        rows = np.arange(sizes.sum()) + np.repeat(first - sizes.cumsum() + sizes, sizes)
        found.append((segment.terms[rows], segment.places[rows] + offset, segment.counts[rows]))
        offset += len(segment.lengths)
    terms, places, counts = map(np.concatenate, zip(*found, strict=True))
    which = asked.searchsorted(terms)
    spread = np.bincount(which, minlength=len(asked))
    if not ((spread > 0) & (spread <= max(_HANDFUL, offset * rare_share))).any():
        return np.zeros(offset)
    rarity = np.log1p((offset - spread + 0.5) / (spread + 0.5)) * (spread <= (offset + 1) // 2)
    saturation = counts / (counts + _K1 * (1 - _B + _B * lengths[places] / lengths.mean()))
    return np.bincount(places, rarity[which] * saturation, offset).astype(np.float64)


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold()
    if text.isascii():
        return text.translate(_ASCII_WORDS).split()
    return _WORD.findall(_ARABIC_VOWELS.sub("", text)) + _PAIR.findall(text) + _KANJI.findall(text)


def _terms(words: set[str]) -> dict[str, int]:
    """Maps each word that carries meaning to the hash of its stem."""
    by_stemming = defaultdict(list)
    for word in words - STOPWORDS:
        if STOP_CHARACTERS.isdisjoint(word):
            script = "" if word.isascii() else unicodedata.name(word[0], "").partition(" ")[0]
            by_stemming[_STEMMING.get(script, _OTHER_STEMMING)].append(word)
    terms = {}
    for (language, letters), alike in by_stemming.items():
        plain = map(_unaccented, alike) if language == "english" else alike
        stems = Stemmer(language, 0).stemWords(plain)  # threads cannot share a stemmer
        for word, stem in zip(alike, stems, strict=True):
            is_name = not stem.isalpha() and any(map(str.isdigit, stem))
            terms[word] = xxh32_intdigest((stem if is_name else stem[:letters]).encode())
    return terms


def _unaccented(word: str) -> str:
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", word)))
