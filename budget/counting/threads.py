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
DIRECT_THREADS, SHARED_THREADS = 8, 4
"""Besides the main thread, this many encode their own texts. Any others use the shared threads."""
THREAD_CPU_SECONDS = 0.1


class RenewedThreads(ThreadPoolExecutor):
    """This pool replaces a thread, between two calls, once it has used `THREAD_CPU_SECONDS`.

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
        try:
            return call()
        finally:
            is_due = time.thread_time() > THREAD_CPU_SECONDS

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


def in_encoding_thread(call: Callable[[], T]) -> T:
    """Returns `call()`, made in this thread if it may have a cache, and else in a shared one."""
    if threading.current_thread() is threading.main_thread() or hasattr(_this_thread, "permit"):
        return call()
    if not _permits.acquire(blocking=False):
        return _shared_threads.submit(call).result()
    _this_thread.permit = _Permit()
    finalize(_this_thread.permit, _permits.release)
    return call()
