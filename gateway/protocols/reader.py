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

        def frozen(before: Translation, places: slice) -> Translation:
            out = extended(before, places)
            out.freeze(entries[places], out.deferred[len(before.deferred) :])
            return out

        count, known = 0, Translation(self.text_type)
        if context and len(entries) <= MAX_ITEMS:
            digests = Digests(message_digests(entries))
            count, known = context.fitter.memo.resume(context.salt, self, digests, known, frozen)
        return extended(known, slice(count, None))
