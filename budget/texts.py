"""Every request resends its history, so what is worked out from one text is cached."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from budget.memo import Memo
from budget.prompt import TokenCounter

T = TypeVar("T")


class Texts:
    """Counts texts and caches functions of them, for one cache salt."""

    def __init__(self, counter: TokenCounter, memo: Memo) -> None:
        self.count = counter.count
        self.memoized = partial(memo.get, counter)
        self._counter, self._memo = counter, memo

    def cached(self, function: Callable[[str], T], text: str) -> T:
        return self._memo.get(self._counter, function.__name__, text, partial(function, text))
