"""Tenants share the event loop and the threads that decompress, parse and count requests."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import inf
from typing import TypeVar

from budget.serving import Interrupted, RenewedThreads, on_checkpoint
from gateway.base.errors import ApiError

QUICK_SECONDS = 0.025
"""A call that takes longer is slow. It leaves the event loop, and waits for its tenant's turn."""
MAX_CPU_SECONDS = 30
LOOP_SHARE = 0.8
_SHORTEST_PAUSE_SECONDS = 0.01
_IDLE_LAG_SECONDS = 0.0005
COMPUTING_THREADS, COMPUTING_PER_TENANT = 64, 2
QUICK_CALLS, SLOW_CALLS = 8, COMPUTING_PER_TENANT + 1
"""This many computing threads run at once. A call counts as quick until it turns out to be slow."""
BLOCKING_THREADS, BLOCKING_PER_TENANT = 64, 32
_MAX_TENANTS = 4096

T = TypeVar("T")


class TooSlowForLoop(Interrupted):
    """The call was stopped on the event loop, and should be made again in a thread."""


@dataclass(slots=True)
class _Share:
    computing: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(COMPUTING_PER_TENANT)
    )
    blocking: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(BLOCKING_PER_TENANT)
    )
    slow: threading.Semaphore = field(
        default_factory=lambda: threading.Semaphore(COMPUTING_PER_TENANT)
    )
    """Each busy thread delays the event loop, so calls that may block take turns to be slow."""
    loop: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Only the first waiting call has a timer. Waking them all would itself fill the loop."""
    loop_paid_at: float = 0.0
    """By this time, the tenant's use of the event loop is back within `LOOP_SHARE`."""


class _Turns:
    """Turns are a semaphore that serves threads in order, which the standard one does not."""

    def __init__(self, count: int) -> None:
        self._free, self._lock = count, threading.Lock()
        self._waiting: deque[threading.Event] = deque()

    def acquire(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            self._waiting.append(granted := threading.Event())
        granted.wait()

    def release(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._free += 1


class FairExecutor:
    def __init__(self) -> None:
        self._computing = RenewedThreads(COMPUTING_THREADS)
        self._blocking = RenewedThreads(BLOCKING_THREADS)
        self._quick, self._slow = asyncio.Semaphore(QUICK_CALLS), _Turns(SLOW_CALLS)
        self._share = lru_cache(_MAX_TENANTS)(lambda _: _Share())

    async def on_loop(self, tenant: str, call: Callable[[], T], seconds: float = inf) -> T:
        """Make a call in the tenant's turn. Past `seconds` of CPU, raise `TooSlowForLoop`."""
        share = self._share(tenant)
        async with share.loop:
            if (pause := share.loop_paid_at - time.monotonic()) > _SHORTEST_PAUSE_SECONDS:
                await asyncio.sleep(pause)
        start, cpu_at_start = time.monotonic(), time.thread_time()

        def check(seconds_ahead: float) -> None:
            # The CPU clock is a system call. It decides, since on a busy host a call that was only
            # kept waiting would be made twice.
            left = seconds - seconds_ahead
            if time.monotonic() - start > left and time.thread_time() - cpu_at_start > left:
                raise TooSlowForLoop

        token = on_checkpoint.set(check)
        try:
            return call()
        finally:
            on_checkpoint.reset(token)
            spent = time.monotonic() - start
            share.loop_paid_at = max(share.loop_paid_at, start) + spent / LOOP_SHARE

    async def quickly(self, tenant: str, call: Callable[[], T]) -> T:
        """Make a call on the event loop, and again in a thread if it turns out to be slow."""
        with suppress(TooSlowForLoop):
            return await self.on_loop(tenant, call, QUICK_SECONDS)
        return await self.in_thread(tenant, call)

    async def in_thread(self, tenant: str, call: Callable[[], T], *, may_block: bool = False) -> T:
        """If this is cancelled, the call stops at its next checkpoint."""
        share, loop = self._share(tenant), asyncio.get_running_loop()
        turns = share.blocking if may_block else share.computing
        threads = self._blocking if may_block else self._computing
        with ExitStack() as waiting:
            await turns.acquire()
            waiting.callback(turns.release)
            quick = waiting.enter_context(ExitStack())
            if not may_block:
                await self._quick.acquire()
                quick.callback(self._quick.release)
            on_slow = partial(loop.call_soon_threadsafe, quick.close)
            # A call that blocks must not hold a turn that other tenants wait for.
            running = _ThreadCall(share.slow, _Turns(1) if may_block else self._slow, on_slow, loop)
            ended = loop.run_in_executor(threads, running.run, call)
            held = waiting.pop_all()
        # The tenant's turn ends when the thread is free again, and not when its client leaves.
        ended.add_done_callback(lambda _: held.close())
        try:
            return await asyncio.shield(ended)
        except asyncio.CancelledError:
            running.abandoned = True
            ended.add_done_callback(lambda _: ended.cancelled() or ended.exception())  # not logged
            raise

    def close(self) -> None:
        for threads in (self._computing, self._blocking):
            threads.shutdown(wait=False, cancel_futures=True)


class _ThreadCall:
    def __init__(
        self,
        slow: threading.Semaphore,
        turns: _Turns,
        on_slow: Callable[[], object],
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.abandoned = False
        self._turns, self._on_slow = turns, on_slow
        self._slow, self._is_slow, self._loop = slow, False, loop
        self._cpu_at_start = self._cpu_at_yield = self._next_check_at = 0.0

    def run(self, call: Callable[[], T]) -> T:
        self._cpu_at_start = self._cpu_at_yield = time.thread_time()
        on_checkpoint.set(self._check)
        try:
            self._check()
            return call()
        except Interrupted:
            message = f"The request takes over the limit of {MAX_CPU_SECONDS} s of CPU to read."
            raise ApiError(400, "too_slow_to_count", message) from None
        finally:
            self._yield_to_loop()
            if self._is_slow:
                self._turns.release()
                self._slow.release()

    def _check(self, _seconds_ahead: float = 0) -> None:
        seconds = 0.0
        if time.monotonic() >= self._next_check_at:  # the CPU clock is a system call
            self._yield_to_loop()
            seconds = time.thread_time() - self._cpu_at_start
            if seconds > QUICK_SECONDS and not self.abandoned:
                self._wait_for_turn()
            self._next_check_at = time.monotonic() + QUICK_SECONDS
        if self.abandoned or seconds > MAX_CPU_SECONDS:
            raise Interrupted

    def _wait_for_turn(self) -> None:
        """Go behind the slow calls that are waiting."""
        if self._is_slow:
            self._turns.release()
        else:
            with suppress(RuntimeError):  # the loop has closed
                self._on_slow()
        while not (self._is_slow or self.abandoned):
            self._is_slow = self._slow.acquire(timeout=QUICK_SECONDS)
        if self._is_slow:
            self._turns.acquire()

    def _yield_to_loop(self) -> None:
        """Wait until the event loop has caught up, but for no longer than this thread has run.

        The loop gives up the GIL at every system call, so beside a busy thread it all but stops.
        """
        ran_seconds = time.thread_time() - self._cpu_at_yield
        if ran_seconds < _SHORTEST_PAUSE_SECONDS:
            return
        deadline = time.monotonic() + ran_seconds
        with suppress(RuntimeError):  # the loop has closed
            while (start := time.monotonic()) < deadline:
                answered = threading.Event()
                self._loop.call_soon_threadsafe(answered.set)
                answered.wait(deadline - start)
                if time.monotonic() - start < _IDLE_LAG_SECONDS:
                    break
        self._cpu_at_yield = time.thread_time()
