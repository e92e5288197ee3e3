"""The check that each `fallback` in the config names a model that exists."""

import asyncio
from collections.abc import Collection, Iterator

import aiohttp

from gateway.base.errors import UsageError
from gateway.config import Config
from gateway.workers.card import parse_card
from gateway.workers.connections import Connections


def unknown_fallbacks(config: Config, served: Collection[str]) -> Iterator[str]:
    """Describe each fallback that is neither served nor listed under `models`."""
    for name, own in config.models.items():
        for other in own.fallback:
            if other not in served and other not in config.models:
                yield (
                    f"models.{name}.fallback: no worker serves {other!r}. "
                    "If its workers come later, list it under models."
                )


async def check_fallback_names(
    config: Config, connections: Connections, served: Collection[str]
) -> None:
    """Raise UsageError for an unknown name, unless a worker that has not answered may serve it."""
    if not any(unknown_fallbacks(config, served)) or (config.discovery.enabled and not served):
        return
    try:
        listings = await asyncio.gather(
            *(connections.probe(f"{url}/v1/models") for url in config.workers)
        )
        names = {name for listing in listings for name in parse_card(listing).names}
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return
    if problems := list(unknown_fallbacks(config, names.union(served))):
        raise UsageError(" ".join(problems))
