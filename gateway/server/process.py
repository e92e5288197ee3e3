"""The gateway as a whole process: its signals, its limits and its log."""

import asyncio
import ctypes
import gc
import os
import platform
import resource
import signal
import sys
from contextlib import suppress

from gateway.base.log import log, log_to_stderr
from gateway.config import Config
from gateway.server.reload import ConfigSource
from gateway.server.service import running

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_COLLECTIONS_PER_FULL_ONE = 100
_RELEASE_SECONDS = 10


async def serve(config: Config, source: ConfigSource | None = None) -> None:
    """The first SIGINT or SIGTERM drains. A second one ends the open requests at once."""
    log_to_stderr()
    sys.setswitchinterval(0.001)  # the event loop waits this long for a counting thread
    _limit_idle_memory()
    # A full collection walks all that is cached while streams wait, and seldom finds anything.
    gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_PER_FULL_ONE)
    # A stream takes two sockets, and the usual soft limit is 1,024.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses its own hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    async with running(config, source=source) as gateway:
        signals: asyncio.Queue[None] = asyncio.Queue()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
        log("listening", url=gateway.url, admin_url=gateway.admin_url)
        await signals.get()
        log("draining")
        ways_out = [asyncio.create_task(gateway.drain()), asyncio.create_task(signals.get())]
        await asyncio.wait(ways_out, return_when=asyncio.FIRST_COMPLETED)
        for task in ways_out:
            task.cancel()
    log("stopped")


def _limit_idle_memory() -> None:
    # Otherwise fastokens starts a thread for each core, and each keeps a large cache for good.
    os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
    # Otherwise glibc raises these as large blocks are freed, until each thread keeps up to 64 MiB.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 4 * 2**20)
        _keep_releasing_free_pages(libc)


def _keep_releasing_free_pages(libc: ctypes.CDLL) -> None:
    """glibc releases only the end of a heap by itself, and loading a tokenizer leaves over 100 MB
    free in the middle. Requests would make those pages resident again, a few each minute."""
    libc.malloc_trim(0)
    asyncio.get_running_loop().call_later(_RELEASE_SECONDS, _keep_releasing_free_pages, libc)
