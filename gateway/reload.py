"""Applies edits of the config file, and of the files that it names, while the gateway runs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge

from budget.errors import BudgetError
from gateway.config import Config
from gateway.errors import UsageError
from gateway.reporting.log import log

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class ConfigSource:
    path: Path
    load: Callable[[], Config]


async def follow_edits(
    source: ConfigSource,
    config: Config,
    apply: Callable[[Config], Awaitable[None]],
    registry: CollectorRegistry,
) -> None:
    """Polls, because a ConfigMap is swapped through a symlink that no watch of the file sees."""
    valid = Gauge("warmgate_config_valid", "0 while an edit is refused.", registry=registry)
    valid.set(1)
    files = [source.path, *_paths(config.model_dump())]
    applied = seen = None
    problem = None
    while True:
        await asyncio.sleep(POLL_SECONDS)
        before, seen = seen, await asyncio.to_thread(_versions, files)
        # A file that is still changing may be half written. A refused one is tried again,
        # since what it lacked may be a file that is yet to come.
        if seen != before or (seen == applied and not problem):
            continue
        try:
            edited = await asyncio.to_thread(source.load)
            await apply(edited)  # the first time too: a file may have changed during the start
            if applied or problem or edited != config:
                log("config_reloaded")
        except (UsageError, BudgetError) as error:
            if str(error) != problem:
                log("config_refused", level="error", problem=str(error))
            problem = str(error)
        else:
            files = [source.path, *_paths(edited.model_dump())]
            applied, problem = seen, None
        valid.set(problem is None)


def _paths(settings: object) -> Iterator[Path]:
    if isinstance(settings, Path):
        yield settings
    elif isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from _paths(value)


def _versions(files: list[Path]) -> list[tuple[int, int, int]]:
    states = (path.stat() for path in files if path.is_file())
    return [(state.st_ino, state.st_mtime_ns, state.st_size) for state in states]
