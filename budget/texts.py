"""Every request resends its history, so what is worked out from one text is cached."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from budget.memo import Memo
from budget.prompt import TokenCounter

T = TypeVar("T")


class Texts:
    """Counts texts and caches functions of them, for one cache salt."""

    def __init__(self, counter: TokenCounter, memo: Memo) -> None:
        self._counter, self._memo = counter, memo

    @contextmanager
    def counting_with(self, counter: TokenCounter) -> Iterator[None]:
        """Lends one request's counter. A cached one would keep a replaced tokenizer in memory."""
        self._counter = counter
        try:
            yield
        finally:
            del self._counter

    def count(self, text: str) -> int:
        return self._counter.count(text)

    def memoized(self, purpose: Hashable, data: object, make: Callable[[], T]) -> T:
        return self._memo.get(self._counter, purpose, data, make)

    def cached(self, function: Callable[[str], T], text: str) -> T:
        return self.memoized(function.__name__, text, partial(function, text))
