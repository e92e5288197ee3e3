"""Keeps a subscriber on each rank of one worker, for as long as it is in the fleet."""

import asyncio
from contextlib import suppress

import aiohttp

from gateway.base.log import log
from gateway.base.tasks import Tasks
from gateway.models.fleet import Fleet
from gateway.workers.connections import Connections
from gateway.workers.kv_events.sources import find_sources
from gateway.workers.kv_events.subscriber import Subscriber
from gateway.workers.worker import Worker
from router import kv_events

_LOOK_SECONDS = 0.25


async def follow_events(worker: Worker, fleet: Fleet, connections: Connections) -> None:
    """Starts afresh when the worker restarts, since the router then has new handlers for it."""
    subscribers, followed = Tasks(), None
    try:
        while fleet.workers.get(worker.url) is worker:
            handlers, config = _handlers(worker, fleet), fleet.config.kv_events
            if handlers and not worker.fault and (handlers, config) != followed:
                await subscribers.close()
                with suppress(aiohttp.ClientError, TimeoutError):
                    sources = await find_sources(worker.url, config, connections)
                    followed = handlers, config
                    for source, handle in zip(sources, handlers, strict=False):
                        if source:
                            log("kv_events_followed", worker=worker.url, endpoint=source.endpoint)
                            subscribers.start(Subscriber(source, handle).run())
            await asyncio.sleep(min(_LOOK_SECONDS, fleet.config.health_check_seconds))
    finally:
        await subscribers.close()


def _handlers(worker: Worker, fleet: Fleet) -> list[kv_events.KvEventHandler]:
    model = fleet.models.get(worker.card.name) if worker.card else None
    return model.router.kv_event_handlers(worker.url) if model else []
