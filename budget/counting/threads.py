"""These threads bound the memory of fastokens, which caches words in each thread that calls it.

A cache takes 16 MB at first for a large vocabulary, and grows past 150 MB on words that never
repeat. It has no setting, and only its thread's end frees it. So few threads may have one, and
those end often. The limit is on the process's threads, so its state is this module's.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar
from weakref import finalize

T = TypeVar("T")
DIRECT_THREADS, SHARED_THREADS = 8, 3
"""Besides the main thread, this many encode their own texts. Any others use the shared threads."""
PASSED_CHARACTERS = 1 << 17
"""A pool's call passes this much text to one common thread, before its own thread takes a cache.

That is all the new text of a usual turn, and passing it on takes less time than making a cache.
"""
_LEAST_CHARACTERS = 512  # passing a text on takes about as long as encoding this many
THREAD_CPU_SECONDS = 0.1


class RenewedThreads(ThreadPoolExecutor):
    """This pool ends a thread after a call, if it holds a permit or has used `THREAD_CPU_SECONDS`.

    A standard pool cannot end one thread, so each of its threads passes calls to one that can end.
    """

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self._own = threading.local()

    def submit(self, call: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(_pass_on, self._own, partial(call, *args, **kwargs))


def _pass_on(own: threading.local, call: Callable[[], T]) -> T:
    if not hasattr(own, "thread"):
        own.thread = ThreadPoolExecutor(1)
    is_due = False

    def run() -> T:
        nonlocal is_due
        _this_thread.characters_left = PASSED_CHARACTERS
        try:
            return call()
        finally:
            is_due = hasattr(_this_thread, "permit") or time.thread_time() > THREAD_CPU_SECONDS

    try:
        result: T = own.thread.submit(run).result()
    finally:
        if is_due:
            own.thread.shutdown()
            del own.thread
    return result


class _Permit:
    """A thread holds its permit until it ends."""


_this_thread = threading.local()
_permits = threading.Semaphore(DIRECT_THREADS)
_shared_threads = RenewedThreads(SHARED_THREADS)
_common_thread = RenewedThreads(1)


def in_encoding_thread(encode: Callable[[str], T], text: str) -> T:
    """Returns `encode(text)`, from this thread if it should have a cache, or from a shared one."""
    if threading.current_thread() is threading.main_thread() or hasattr(_this_thread, "permit"):
        return encode(text)
    characters = max(len(text), _LEAST_CHARACTERS)
    characters_left: int = getattr(_this_thread, "characters_left", 0)
    if characters <= characters_left:
        _this_thread.characters_left -= characters
        return _common_thread.submit(encode, text).result()
    if not _permits.acquire(blocking=False):
        return _shared_threads.submit(encode, text).result()
    _this_thread.permit = _Permit()
    finalize(_this_thread.permit, _permits.release)
    return encode(text)
