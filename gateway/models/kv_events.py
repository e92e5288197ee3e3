"""The KV event subscriptions of one worker, one for each data-parallel rank."""

import asyncio
from contextlib import suppress

import aiohttp

from gateway.base.log import log
from gateway.base.tasks import Tasks
from gateway.models.registry import Registry
from gateway.workers.connections import Connections
from gateway.workers.kv_events.sources import find_sources
from gateway.workers.kv_events.subscriber import Subscriber
from gateway.workers.worker import Worker
from router import kv_events

_POLL_SECONDS = 0.25


async def follow_events(worker: Worker, registry: Registry, connections: Connections) -> None:
    """Subscribe afresh when the worker restarts, since the router then has new handlers for it."""
    subscribers, followed = Tasks(), None
    try:
        while registry.workers.get(worker.url) is worker:
            handlers, settings = _handlers(worker, registry), registry.config.current.kv_events
            if handlers and not worker.fault and (handlers, settings) != followed:
                await subscribers.close()
                with suppress(aiohttp.ClientError, TimeoutError):
                    sources = await find_sources(worker.url, settings, connections)
                    followed = handlers, settings
                    for source, handle in zip(sources, handlers, strict=False):
                        if source:
                            log("kv_events_followed", worker=worker.url, endpoint=source.endpoint)
                            subscribers.start(Subscriber(source, handle).run())
            await asyncio.sleep(min(_POLL_SECONDS, registry.config.current.health_check_seconds))
    finally:
        await subscribers.close()


def _handlers(worker: Worker, registry: Registry) -> list[kv_events.KvEventHandler]:
    model = registry.models.get(worker.card.name) if worker.card else None
    return model.pools[worker.role].router.kv_event_handlers(worker.url) if model else []
