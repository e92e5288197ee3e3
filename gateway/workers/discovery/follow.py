"""All discovery sources merge into one set of workers, and failed ones are retried."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from gateway.base.log import log
from gateway.config.discovery import DiscoveryConfig
from gateway.workers.discovery.dns import DnsName
from gateway.workers.discovery.kubernetes import EndpointSlices
from gateway.workers.discovery.source import DiscoveryError, Urls

DiscoverySource = DnsName | EndpointSlices
"""A source has a `name`. Its `follow` yields all its URLs at once, and after each change."""


def sources(config: DiscoveryConfig) -> list[DiscoverySource]:
    names: list[DiscoverySource] = [DnsName(url, config.refresh_seconds) for url in config.dns]
    return [EndpointSlices(config.kubernetes), *names] if config.kubernetes else names


async def discover(config: DiscoveryConfig, on_change: Callable[[Urls], None]) -> None:
    """Call back with all worker URLs whenever they change, until it is cancelled.

    A source that fails keeps its last answer. The first call waits until each source has been
    tried, so that a restart of this function does not drop the workers of the slower one.
    """
    followed = sources(config)
    answers: dict[DiscoverySource, Urls | None] = {}
    last: Urls | None = None

    def report(source: DiscoverySource, urls: Urls | None) -> None:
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
    source: DiscoverySource,
    report: Callable[[DiscoverySource, Urls | None], None],
    retry_seconds: float,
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
