"""A reader translates a conversation entry by entry, and goes on from an earlier turn's result."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from budget import InvalidRequestError
from budget.serving import MAX_ITEMS, Digests, Json, message_digests, must_be, under_path
from gateway.protocols.translation import Translation
from gateway.request.context import RequestContext
from gateway.request.entries import UNSETTLED_ENTRIES

_STRIDE, _LOOK_BACK_STRIDES = 8, 32
"""A translation is cached at multiples of this many entries, as each addition copies its lists."""


def read_each(
    entries: object, param: str, read: Callable[[int, Json], None], start: int = 0
) -> None:
    """Read a list of objects, whose indices begin at `start`. An error gets its entry's path."""
    if not isinstance(entries, list):
        raise must_be(param, "an array")
    for index, entry in enumerate(entries, start):
        try:
            if not isinstance(entry, dict):
                raise must_be("", "an object")
            read(index, entry)
        except InvalidRequestError as error:
            raise under_path(f"{param}[{index}]", error) from None


@dataclass(frozen=True, slots=True)
class EntryReader(ABC):
    """A reader translates one API's entries. Its fields and the entries decide the result."""

    param: ClassVar[str]
    text_type: ClassVar[str]

    @abstractmethod
    def read(self, out: Translation, index: int, entry: Json) -> None: ...

    def translate(self, entries: object, context: RequestContext | None) -> Translation:
        """Translate the entries. With a context, those of earlier turns are not read again."""
        if not isinstance(entries, list):
            raise must_be(self.param, "an array")

        def extended(before: Translation, places: slice) -> Translation:
            out = before.copy()
            read_each(entries[places], self.param, partial(self.read, out), places.start)
            return out

        empty = Translation(self.text_type)
        settled = (len(entries) - UNSETTLED_ENTRIES) // _STRIDE * _STRIDE
        if not (context and 0 < settled <= MAX_ITEMS):
            return extended(empty, slice(0, None))
        memo, digests = context.fitter.memo, Digests(message_digests(entries))
        counts = range(settled, 0, -_STRIDE)[:_LOOK_BACK_STRIDES]
        count, before = memo.take(context.salt, self, digests, counts)
        known: Translation = before or empty
        if memo.spare_bytes() > 0:
            if count < settled:
                deferred = len(known.deferred)
                known = extended(known, slice(count, settled))
                known.freeze(entries[count:settled], known.deferred[deferred:])
            count = settled
            memo.store(context.salt, self, digests, count, known)
        return extended(known, slice(count, None))
