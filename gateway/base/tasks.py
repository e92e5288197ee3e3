"""Background tasks, which are cancelled when the gateway stops."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any

from gateway.base.log import log


def expire(deadlines: Iterable[asyncio.Timeout]) -> None:
    """End the work under each deadline now, with a TimeoutError."""
    for deadline in deadlines:
        if not deadline.expired():
            deadline.reschedule(0)


class Tasks:
    """A task that fails is logged, and the others go on."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._reap)
        return task

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and task.exception():
            log("task_failed", level="error", error=task.exception())
