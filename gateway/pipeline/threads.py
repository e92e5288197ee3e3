"""The threads that prepare a request if doing so on the event loop could hold up other streams."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from gateway.request.body import Body
from gateway.request.context import RequestContext

INLINE_BYTES = 128 * 1024
"""For a body up to this size, a thread costs more than the work."""
COUNTING_THREADS = 2
BLOCKING_THREADS = 32

T = TypeVar("T")


def needs_thread(body: Body, context: RequestContext) -> bool:
    return context.may_block or len(body.raw) > INLINE_BYTES


class _FairExecutor:
    """A tenant has no more calls here than there are threads, so another's call is soon next."""

    def __init__(self, threads: int) -> None:
        self.executor = ThreadPoolExecutor(threads)
        self._threads = threads
        self._limits: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, tenant: str, call: Callable[[], T]) -> T:
        async with self._limits.setdefault(tenant, asyncio.Semaphore(self._threads)):
            return await asyncio.wrap_future(self.executor.submit(call))


class Threads:
    def __init__(self) -> None:
        self._counting = _FairExecutor(COUNTING_THREADS)
        self._blocking = _FairExecutor(BLOCKING_THREADS)

    async def run(
        self, function: Callable[[Body, RequestContext], T], body: Body, context: RequestContext
    ) -> T:
        if not needs_thread(body, context):
            return function(body, context)
        threads = self._blocking if context.may_block else self._counting
        return await threads.run(context.tenant.name, partial(function, body, context))

    def close(self) -> None:
        for threads in (self._counting, self._blocking):
            threads.executor.shutdown(wait=False, cancel_futures=True)
