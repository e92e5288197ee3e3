"""A prompt is split into pieces, about one for each message, and each piece's ids are cached."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

from xxhash import xxh3_128_digest

from budget.counting.checkpoints import checkpoint
from budget.counting.encoder import Encoder
from budget.counting.tracked import NotResumableError
from budget.errors import InvalidRequestError
from budget.memo import Memo

MAX_CHARACTERS = 16_000_000
MAX_EXACT_BYTES = 4 << 20
"""A longer piece is encoded in slices, as an encoder takes many times a text's size in memory."""
_SLICE_CHARACTERS = 1 << 18
_ENCODED_BYTES_PER_SECOND = 5e6


@dataclass(frozen=True, slots=True)
class SplitText:
    """A split text has the memo's keys in place of its whole pieces.

    Its head and its tail stay text, as each makes one piece with the text next to it.
    """

    head: str = ""
    keys: tuple[bytes, ...] = ()
    tail: str = ""
    characters: int = 0


@dataclass(frozen=True, slots=True)
class Pieces:
    encoder: Encoder
    memo: Memo
    seed: int
    """Each cache salt has its own seed."""

    def encode(self, segments: Sequence[str | bytes]) -> tuple[bytes, bool]:
        """Joins texts and placeholder ids into ids, and says whether the texts' are exact."""
        _check_length(sum(len(segment) for segment in segments if isinstance(segment, str)))
        ids, exact = [], True
        for segment in segments:
            if isinstance(segment, str):
                pieces = self._split(segment)
                exact &= max(map(len, pieces)) <= MAX_EXACT_BYTES
                ids += self._ids(pieces, self._keys(pieces))
            else:
                ids.append(segment)
        return b"".join(ids), exact

    def extend(self, before: SplitText, text: str) -> SplitText:
        """Returns `before` followed by a text, whose whole pieces are then in the memo."""
        _check_length(characters := before.characters + len(text))
        *whole, tail = self._split_exactly(before.tail + text)
        head = before.head
        if whole and not head:
            head = whole.pop(0).decode()
        self._ids(whole, keys := self._keys(whole))
        return SplitText(head, (*before.keys, *keys), tail.decode(), characters)

    def join(self, texts: Sequence[str | SplitText]) -> bytes:
        """Returns the ids of consecutive texts. Raises `KeyError` if a piece has been evicted."""
        _check_length(sum(len(t) if isinstance(t, str) else t.characters for t in texts))
        ids, pending = [], ""
        for text in texts:
            if isinstance(text, str):
                pending += text
            elif not text.keys:
                pending += text.head + text.tail
            else:
                pieces = self._split_exactly(pending + text.head)
                ids += self._ids(pieces, self._keys(pieces))
                ids += self.memo.find_all(text.keys)
                pending = text.tail
        pieces = self._split_exactly(pending)
        return b"".join(ids + self._ids(pieces, self._keys(pieces)))

    def fresh_ids(self, piece: bytes) -> bytes:
        """Encodes a piece, and does not cache its ids."""
        text = piece.decode()
        if len(piece) <= MAX_EXACT_BYTES:
            return self._encoded(text)
        starts = range(0, len(text), _SLICE_CHARACTERS)
        return b"".join([self._encoded(text[at : at + _SLICE_CHARACTERS]) for at in starts])

    def _split(self, text: str) -> list[bytes]:
        try:
            return self.encoder.boundaries.split(text.encode())
        except UnicodeEncodeError:
            raise InvalidRequestError("The prompt holds an unpaired Unicode surrogate.") from None

    def _split_exactly(self, text: str) -> list[bytes]:
        pieces = self._split(text)
        if max(map(len, pieces)) > MAX_EXACT_BYTES:
            raise NotResumableError
        return pieces

    def _keys(self, pieces: list[bytes]) -> list[bytes]:
        return list(map(xxh3_128_digest, pieces, repeat(self.seed)))

    def _ids(self, pieces: list[bytes], keys: list[bytes]) -> list[bytes]:
        found = list(map(self.memo.find, keys))
        missing = [index for index, ids in enumerate(found) if ids is None]
        checkpoint(sum(len(pieces[index]) for index in missing) / _ENCODED_BYTES_PER_SECOND)
        for index in missing:
            if (ids := self.memo.find(keys[index])) is None:  # a prompt may repeat a piece
                self.memo.put(keys[index], ids := self.fresh_ids(pieces[index]))
            found[index] = ids
        return found

    def _encoded(self, text: str) -> bytes:
        checkpoint(len(text) / _ENCODED_BYTES_PER_SECOND)
        return self.encoder.batch([text])[0]


def _check_length(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        message = f"The prompt is longer than the limit of {MAX_CHARACTERS} characters."
        raise InvalidRequestError(message)
