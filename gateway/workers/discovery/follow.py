"""This module merges all discovery sources into one set of workers, and retries failed ones."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from gateway.base.log import log
from gateway.config.discovery import DiscoveryConfig
from gateway.workers.discovery.dns import DnsName
from gateway.workers.discovery.kubernetes import EndpointSlices
from gateway.workers.discovery.source import DiscoveryError, Source, Urls


def sources(config: DiscoveryConfig) -> list[Source]:
    names: list[Source] = [DnsName(url, config.refresh_seconds) for url in config.dns]
    return [EndpointSlices(config.kubernetes), *names] if config.kubernetes else names


async def discover(config: DiscoveryConfig, on_change: Callable[[Urls], None]) -> None:
    """Calls back with all worker URLs whenever they change, until it is cancelled.

    A source that fails keeps its last answer. The first call waits until each source has been
    tried, so that a restart of this function does not drop the workers of the slower one.
    """
    followed = sources(config)
    answers: dict[Source, Urls | None] = {}
    last: Urls | None = None

    def report(source: Source, urls: Urls | None) -> None:
        nonlocal last
        answers[source] = answers.get(source) if urls is None else urls
        known = [urls for urls in answers.values() if urls is not None]
        if known and len(answers) == len(followed) and (merged := Urls().union(*known)) != last:
            last = merged
            log("workers_discovered", workers=len(merged))
            on_change(merged)

    if not followed:
        on_change(Urls())
    async with asyncio.TaskGroup() as group:
        for source in followed:
            group.create_task(_keep_following(source, report, config.refresh_seconds))


async def _keep_following(
    source: Source, report: Callable[[Source, Urls | None], None], retry_seconds: float
) -> None:
    problem = None
    while True:
        try:
            async with aclosing(source.follow()) as answers:
                async for urls in answers:
                    problem = None
                    report(source, urls)
        except DiscoveryError as error:
            if str(error) != problem:
                problem = str(error)
                log("discovery_failed", level="warning", source=source.name, problem=problem)
            report(source, None)
        await asyncio.sleep(retry_seconds)
