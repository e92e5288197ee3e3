"""These threads bound the memory of fastokens, which caches words in each thread that calls it.

A cache takes 16 MB at first for a large vocabulary, and grows past 150 MB on words that never
repeat. It has no setting, and only its thread's end frees it. So few threads may have one, and
those end often. The limit is on the process's threads, so its state is this module's.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar
from weakref import finalize

T = TypeVar("T")
DIRECT_THREADS, SHARED_THREADS = 8, 3
"""Besides the main and the first thread, this many encode their own texts. Others share some."""
PASSED_CHARACTERS = 1 << 17
"""A pool's call passes this much text to one common thread, before its own thread takes a cache.

That is all the new text of a usual turn, and passing it on takes less time than making a cache.
"""
_LEAST_CHARACTERS = 512  # passing a text on takes about as long as encoding this many
THREAD_CHARACTERS = 1 << 19
"""A thread that has encoded this much ends after its call, since its cache has grown."""


class RenewedThreads(ThreadPoolExecutor):
    """This pool ends a thread after a call, if it holds a permit or has encoded much text.

    A standard pool cannot end one thread, so each of its threads passes calls to one that can end.
    That is the first thread if it is free, which all pools share and which keeps its cache.
    """

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self._own = threading.local()

    def submit(self, call: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(self._pass_on, partial(call, *args, **kwargs))

    def _pass_on(self, call: Callable[[], T]) -> T:
        if _first_is_free.acquire(blocking=False):
            try:
                return _first_thread.run(call)
            finally:
                _first_is_free.release()
        if not hasattr(self._own, "thread"):
            self._own.thread = _RenewedThread(keeps_cache=False)
        thread: _RenewedThread = self._own.thread
        return thread.run(call)


class _RenewedThread:
    def __init__(self, *, keeps_cache: bool) -> None:
        self._keeps_cache = keeps_cache
        self._thread = ThreadPoolExecutor(1)

    def run(self, call: Callable[[], T]) -> T:
        is_due = False

        def run() -> T:
            nonlocal is_due
            _this_thread.keeps_cache = self._keeps_cache
            _this_thread.characters_to_pass = PASSED_CHARACTERS
            try:
                return call()
            finally:
                is_due = bool(_this_thread.permit) or _this_thread.characters > THREAD_CHARACTERS

        try:
            return self._thread.submit(run).result()
        finally:
            if is_due:
                self._thread.shutdown()
                self._thread = ThreadPoolExecutor(1)


class _Permit:
    """A thread holds its permit until it ends."""


class _ThreadState(threading.local):
    keeps_cache = False
    permit: _Permit | None = None
    characters = characters_to_pass = 0


_this_thread = _ThreadState()
_permits = threading.Semaphore(DIRECT_THREADS)
_first_thread, _first_is_free = _RenewedThread(keeps_cache=True), threading.Lock()
_shared_threads = RenewedThreads(SHARED_THREADS)
_common_thread = RenewedThreads(1)


def in_encoding_thread(encode: Callable[[str], T], text: str) -> T:
    """Returns `encode(text)`, from this thread if it should have a cache, or from a shared one."""

    def encoded() -> T:
        _this_thread.characters += len(text)
        return encode(text)

    own = _this_thread
    if own.keeps_cache or own.permit or threading.current_thread() is threading.main_thread():
        return encoded()
    if (characters := max(len(text), _LEAST_CHARACTERS)) <= own.characters_to_pass:
        own.characters_to_pass -= characters
        return _common_thread.submit(encoded).result()
    if not _permits.acquire(blocking=False):
        return _shared_threads.submit(encoded).result()
    own.permit = _Permit()
    finalize(own.permit, _permits.release)
    return encoded()
