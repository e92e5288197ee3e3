"""A reload applies edits of the config file, and of the files it names, to a running gateway."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from stat import S_ISREG

from prometheus_client import CollectorRegistry, Gauge

from budget import BudgetError
from gateway.base.errors import UsageError
from gateway.base.log import log
from gateway.config import Config
from gateway.config.changes import changed_keys, config_hash
from gateway.config.keys import Grant, grants_left

POLL_SECONDS = 0.5
RETRY_SECONDS = 10


@dataclass(frozen=True)
class ConfigSource:
    path: Path
    load: Callable[[], Config]


async def follow_edits(
    source: ConfigSource,
    config: Config,
    apply: Callable[[Config], Awaitable[None]],
    keep_only: Callable[[set[Grant]], None],
    registry: CollectorRegistry,
    note_problem: Callable[[str | None], None],
) -> None:
    """Poll the file: a ConfigMap is swapped through a symlink, which no watch would see."""
    valid = Gauge("warmgate_config_valid", "0 while an edit is refused.", registry=registry)
    valid.set(1)
    files = _inputs(source, config)
    tried = seen = None
    problem, retry_at = None, inf
    while True:
        await asyncio.sleep(POLL_SECONDS)
        before, seen = seen, await asyncio.to_thread(_versions, files)
        # A file that is still changing may be half written. A refused one is tried again,
        # since what it lacked may be a file that is yet to come.
        if seen != before or (seen == tried and time.monotonic() < retry_at):
            continue
        try:
            edited = await _load(source, config, keep_only)
            await apply(edited)  # the first time too: a file may have changed during the start
            if tried or edited != config:
                changed = changed_keys(config, edited)
                log("config_reloaded", changed=changed, config_hash=config_hash(edited))
        except (UsageError, BudgetError) as error:
            if str(error) != problem:
                log("config_refused", level="error", problem=str(error))
            problem, retry_at = str(error), time.monotonic() + RETRY_SECONDS
        else:
            config, files, problem, retry_at = edited, _inputs(source, edited), None, inf
        tried = seen
        valid.set(problem is None)
        note_problem(problem)


async def _load(
    source: ConfigSource, config: Config, keep_only: Callable[[set[Grant]], None]
) -> Config:
    """Load the edited config. Removed keys stop here, since the edit may be slow or refused."""
    try:
        edited = await asyncio.to_thread(source.load)
    except UsageError:
        keep_only(await asyncio.to_thread(grants_left, config, source.path, None))
        raise
    keep_only(await asyncio.to_thread(grants_left, config, source.path, edited))
    return edited


def _inputs(source: ConfigSource, config: Config) -> list[Path]:
    """List the files to watch. Those that the gateway writes itself never stop changing."""
    settings = config.model_dump(exclude={"recording": True, "summary_store": {"path"}})
    return [source.path, *_paths(settings)]


def _paths(settings: object) -> Iterator[Path]:
    if isinstance(settings, Path):
        yield settings
    elif isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from _paths(value)


def _versions(files: list[Path]) -> list[tuple[int, int, int]]:
    versions = []
    for path in files:
        with suppress(OSError):  # loading the config names a file that cannot be reached
            if S_ISREG((state := path.stat()).st_mode):
                versions.append((state.st_ino, state.st_mtime_ns, state.st_size))
    return versions
