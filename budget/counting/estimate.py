"""Without a tokenizer, a text's tokens are estimated from the kinds of bytes in it."""

import math
import string
from collections.abc import Sequence

_WORDS = (
    "The worker returned an unexpected status while reading the configuration of each "
    "deployment, so open the handler, rename its arguments and run the migration tests again"
)
_DIGITS = "31415926535897932384626433832795028841971693993751"
_NOT_ASCII = "请帮我查一下明天下午从北京出发的航班，并预订一家离机场比较近的酒店。"
CALIBRATION_TEXTS = (_WORDS, _DIGITS, _NOT_ASCII)
"""Vocabularies differ most on these texts, so their true counts set the rates."""

_KIND_OF = dict.fromkeys(string.ascii_letters, "a") | dict.fromkeys(string.digits, "0") | {" ": " "}
_KINDS = bytes(ord(_KIND_OF.get(chr(code), ".")) for code in range(128)).ljust(256, b"u")
# Names, paths and hashes split more finely than prose does.
_LETTER_MARGIN = 1.2
_MARK_TOKENS = 0.75
_MARGIN = 1.12


class TokenEstimator:
    """An estimator counts a little high, which at worst makes a cut deeper than it need be.

    It depends only on the counts of `CALIBRATION_TEXTS`, so every replica makes the same cuts.
    """

    def __init__(self, sample_counts: Sequence[int]) -> None:
        words, digits, others = sample_counts
        self._rates = {
            b"a": _LETTER_MARGIN * words / len(_WORDS.replace(" ", "")),
            b"0": digits / len(_DIGITS),
            b"u": others / len(_NOT_ASCII.encode()),
            b".": _MARK_TOKENS,
            b" 0": 1,  # a number does not take the space before it into its token
            b"  a": 1,  # indentation
        }

    def count(self, text: str) -> int:
        kinds = text.encode(errors="replace").translate(_KINDS)
        tokens = sum(kinds.count(kind) * rate for kind, rate in self._rates.items())
        return math.ceil(tokens * _MARGIN)
