"""The encoder turns text into ids, in the quickest way that agrees with the model's tokenizer."""

import re
from array import array
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import fastokens

from budget.counting.threads import in_encoding_thread

Batch = Callable[[list[str]], list[bytes]]
"""A batch function encodes each text to the bytes of an array of type `I`, without the GIL."""

_HARD_TEXTS = (
    "",
    " ",
    "Hello, world! It's 12345.678 — DON'T   stop\t\tnow.\r\n\r\n  \n",
    "  def f(x_1):\n\treturn {'a': [1, 2]}  # ====================\n\n\n",
    "naïve cafe\u0301 ﬁ Ⅳ ½ ＡＢ İß Привет مرحبا नमस्ते สวัสดี 你好，世界。こんにちは 한국어",
    "👩\u200d👩\u200d👧 🇫🇷 \x00\x1b[0m\x85\xa0\u2028\u3000\ufeff\ufffd ▁a",
    "a" * 300 + " " * 300 + "9" * 50,
)
_CODE_POINTS = (*range(0x801), *range(0x1000, 0x10000, 0x1000), *range(0x10000, 0x110000, 0x30000))
_EVERY_BYTE = "".join(map(chr, _CODE_POINTS))


class Boundaries:
    """Boundaries are where a text can be split so that its pieces encode to the ids of the whole.

    A tokenizer finds its added tokens first and encodes what lies between them separately. So the
    place just before an added token is safe, if the token is sure to be matched there and takes
    nothing from its left. The token stays with the text after it, which keeps that text from
    looking like the start of a prompt and leaves the token the spaces that it strips on its right.
    """

    def __init__(self, added: Collection[Any] = (), prompts: Sequence[str] = ()) -> None:
        # Fewer tokens are quicker to find, and leave fewer pieces to look up.
        sample = "".join(prompts)
        used = sorted({token.content for token in added if token.content in sample})
        safe = [text for text in used if _is_safe(text, added)]
        safe = [text for text in safe if _marks_every_message(text, safe, prompts)][:1] or safe
        self._pattern = re.compile("|".join(map(re.escape, safe)).encode()) if safe else None

    def split(self, text: bytes) -> list[bytes]:
        if self._pattern is None:
            return [text]
        starts = map(re.Match.start, self._pattern.finditer(text, 1))
        return [text[start:end] for start, end in pairwise([0, *starts, len(text)])]


def _marks_every_message(text: str, others: list[str], prompts: Sequence[str]) -> bool:
    """The longest sample prompt has four messages, with a tool call and its result among them."""
    is_commonest = all(p.count(text) == max(map(p.count, others)) for p in prompts)
    return is_commonest and max(prompts, key=len).count(text) >= 4


def _is_safe(text: str, added: Collection[Any]) -> bool:
    # A neighbour that strips spaces, or that must be a whole word, would look at this character.
    if not re.match(r"[^\w\s]", text):
        return False
    for token in added:
        other = token.content
        if other.startswith(text) and (token.lstrip or token.normalized or token.single_word):
            return False
        tails = [other[at:] for at in range(1, len(other)) if other[at] == text[0]]
        if any(text.startswith(tail) or tail.startswith(text) for tail in tails):
            return False  # a match that began earlier could run over this token's start
    return True


@dataclass(frozen=True, slots=True)
class Encoder:
    batch: Batch
    boundaries: Boundaries
    fast: bool
    before: bytes
    after: bytes
    """`add_special_tokens` puts these two around a text."""


def choose_encoder(tokenizer: Any, prompts: Sequence[str]) -> Encoder:
    """Returns the quickest encoder that is right on hard texts and on these sample prompts."""
    reference, affixes = _by_transformers(tokenizer), _special_affixes(tokenizer)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or tokenizer.split_special_tokens:
        return Encoder(reference, Boundaries(), False, *affixes)
    backend.no_truncation()
    backend.no_padding()
    added = list(backend.get_added_tokens_decoder().values())
    marks = [token.content for token in added[:300]]
    texts = [*prompts, *_HARD_TEXTS, _EVERY_BYTE]
    texts += [f"{m}a {m} b\n{m}\n{m}{m}c{m[:-1]} {m}" for m in marks]
    expected = reference(texts)

    batch, fast = _by_tokenizers(backend), False
    try:
        candidate = _by_fastokens(backend.to_str(), batch)
        if candidate(texts) == expected:
            batch, fast = candidate, True
    except ValueError:
        pass  # a kind of tokenizer that fastokens does not implement
    boundaries = Boundaries(added, prompts)
    pieces = [[piece.decode() for piece in boundaries.split(text.encode())] for text in texts]
    if [b"".join(batch(parts)) for parts in pieces] != expected:
        boundaries = Boundaries()
    return Encoder(batch, boundaries, fast, *affixes)


def _special_affixes(tokenizer: Any) -> tuple[bytes, bytes]:
    bare, wrapped = (
        array("I", tokenizer.encode("a", add_special_tokens=flag)).tobytes()
        for flag in (False, True)
    )
    before, _, after = wrapped.partition(bare)
    return before, after


def _by_transformers(tokenizer: Any) -> Batch:
    return lambda texts: [
        array("I", tokenizer.encode(text, add_special_tokens=False)).tobytes() for text in texts
    ]


def _by_tokenizers(backend: Any) -> Batch:
    return lambda texts: [
        array("I", encoding.ids).tobytes()
        for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)
    ]


def _by_fastokens(definition: str, reference: Batch) -> Batch:
    """Returns fastokens' encoder, with `reference` for texts whose bytes the vocabulary lacks."""
    tokenizer = fastokens.Tokenizer.from_json_str(definition)
    encode = partial(in_encoding_thread, lambda text: bytes(tokenizer.encode_batch_flat([text])[0]))

    def ids(text: str) -> bytes:
        try:
            return encode(text)
        except ValueError:
            return reference([text])[0]

    try:
        encode(_EVERY_BYTE)
    except ValueError:
        return lambda texts: list(map(ids, texts))
    return lambda texts: list(map(encode, texts))  # frees the reference's vocabulary
