"""Takes the preparation of a request off the event loop, if it could hold up other streams."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from gateway.request.body import Body
from gateway.request.context import Terms
from gateway.request.prepared import INLINE_BYTES

COUNTING_THREADS = 2
WAITING_THREADS = 32

T = TypeVar("T")


class _Pool:
    """A tenant has no more jobs here than there are threads, so another's is soon next."""

    def __init__(self, threads: int) -> None:
        self.executor = ThreadPoolExecutor(threads)
        self._threads = threads
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, function: Callable[[Body, Terms], T], body: Body, terms: Terms) -> T:
        async with self._turns.setdefault(terms.tenant.name, asyncio.Semaphore(self._threads)):
            return await asyncio.wrap_future(self.executor.submit(function, body, terms))


class Threads:
    def __init__(self) -> None:
        self._counting, self._waiting = _Pool(COUNTING_THREADS), _Pool(WAITING_THREADS)

    async def run(self, function: Callable[[Body, Terms], T], body: Body, terms: Terms) -> T:
        if terms.blocking:
            return await self._waiting.run(function, body, terms)
        if len(body.raw) > INLINE_BYTES:
            return await self._counting.run(function, body, terms)
        return function(body, terms)

    def close(self) -> None:
        for pool in (self._counting, self._waiting):
            pool.executor.shutdown(wait=False, cancel_futures=True)
