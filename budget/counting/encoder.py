"""The encoder turns text into ids, in the quickest way that agrees with the model's tokenizer."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import fastokens

from budget.counting.boundaries import Boundaries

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
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or tokenizer.split_special_tokens:
        return Encoder(
            _by_transformers(tokenizer), Boundaries(), False, *_special_affixes(tokenizer)
        )
    backend.no_truncation()
    backend.no_padding()
    added = list(backend.get_added_tokens_decoder().values())
    marks = [token.content for token in added[:300]]
    texts = [*prompts, *_HARD_TEXTS, _EVERY_BYTE]
    texts += [f"{m}a {m} b\n{m}\n{m}{m}c{m[:-1]} {m}" for m in marks]
    expected = _by_transformers(tokenizer)(texts)

    batch, fast = _by_tokenizers(backend), False
    try:
        candidate = _by_fastokens(backend.to_str(), batch)
        if candidate(texts) == expected:
            batch, fast = candidate, True
    except ValueError:
        pass  # a kind of tokenizer that fastokens does not implement
    boundaries = Boundaries(added, "".join(prompts))
    pieces = [[piece.decode() for piece in boundaries.split(text.encode())] for text in texts]
    if [b"".join(batch(parts)) for parts in pieces] != expected:
        boundaries = Boundaries()
    return Encoder(batch, boundaries, fast, *_special_affixes(tokenizer))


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
    encode = fastokens.Tokenizer.from_json_str(definition).encode_batch_flat

    def ids(text: str) -> bytes:
        try:
            return bytes(encode([text])[0])
        except ValueError:
            return reference([text])[0]

    try:
        encode([_EVERY_BYTE])
    except ValueError:
        return lambda texts: list(map(ids, texts))
    return lambda texts: [encode([text])[0] for text in texts]  # frees the reference's vocabulary
