"""A thread pool that tenants share fairly."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class FairExecutor:
    """A tenant has no more calls here than there are threads, so another's call is soon next."""

    def __init__(self, threads: int) -> None:
        self.executor = ThreadPoolExecutor(threads)
        self._threads = threads
        self._limits: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, tenant: str, call: Callable[[], T]) -> T:
        async with self._limits.setdefault(tenant, asyncio.Semaphore(self._threads)):
            return await asyncio.wrap_future(self.executor.submit(call))
