"""The periodic check of one worker's health, models, version and metrics."""

import asyncio
import itertools
from dataclasses import replace

import aiohttp

from gateway.models.registry import Registry
from gateway.workers.card import parse_card
from gateway.workers.connections import Connections, describe_failure
from gateway.workers.scrape import fetch_scrape
from gateway.workers.version import Version, fetch_version
from gateway.workers.worker import Worker

CHECKS_PER_LISTING = 5
# A busy worker can be slow to answer. One that refuses, or says that it is dead, is down at once.
TIMEOUTS_UNTIL_DOWN = 2


async def check_health(worker: Worker, registry: Registry, connections: Connections) -> None:
    timeouts = 0
    for check in itertools.count():
        try:
            await connections.probe(f"{worker.url}/health")
            # A worker without metrics still serves: its load is then what the gateway has sent.
            scrape = await fetch_scrape(connections, worker.url)
            scrape = scrape or replace(worker.scrape, load=None)
            replaced = worker.fault or scrape.started_at != worker.scrape.started_at
            card, version = worker.card, Version() if replaced else worker.version
            if not card or replaced or check % CHECKS_PER_LISTING == 0:
                card = parse_card(await connections.probe(f"{worker.url}/v1/models"))
                version = await fetch_version(connections, worker.url) or version
        except (aiohttp.ClientError, TimeoutError) as error:
            timeouts += 1
            if timeouts >= TIMEOUTS_UNTIL_DOWN or not isinstance(error, TimeoutError):
                registry.mark_down(worker, describe_failure(error))
        except ValueError as error:
            registry.mark_down(worker, f"/v1/models is not a list of models: {error}")
        else:
            timeouts = 0
            registry.mark_up(worker, card, version, scrape)
        await asyncio.sleep(registry.config.current.health_check_seconds)
