"""Asking a worker whether it has aborted its generations, for replies that do not say so."""

import time

import aiohttp

from gateway.workers.connections import Connections
from gateway.workers.scrape import fetch_scrape
from gateway.workers.worker import Worker

ASK_AGAIN_SECONDS = 60


async def has_aborted(worker: Worker, connections: Connections, aborts_before: int | None) -> bool:
    """Return whether the worker is paused or asleep, and has more aborts than before.

    A pause may also let requests finish, so it proves nothing by itself.
    """
    if aborts_before is None or time.monotonic() < worker.cannot_pause_until:
        return False
    try:
        if b"false" in await connections.probe(f"{worker.url}/is_paused"):
            return False
    except aiohttp.ClientResponseError as error:
        if error.status < 500:  # only vLLM's development mode has the routes that pause
            worker.cannot_pause_until = time.monotonic() + ASK_AGAIN_SECONDS
            return False
    except (aiohttp.ClientError, TimeoutError):
        pass  # an engine that is going to sleep does not answer
    scrape = await fetch_scrape(connections, worker.url)
    return scrape is not None and (scrape.aborts or 0) > aborts_before
