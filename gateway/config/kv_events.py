"""The `kv_events` section of the config file."""

from typing import Annotated

from pydantic import Field

from gateway.config.section import Section, WorkerUrl

Endpoint = Annotated[str, Field(pattern=r"^(tcp://[^*\s]+:\d+|ipc://.+)$")]


class Source(Section):
    endpoint: Endpoint
    """Where one engine publishes, such as tcp://10.0.0.5:5557."""
    replay_endpoint: Endpoint | None = None
    """Where it repeats the events that were missed."""


class KvEventsConfig(Section):
    enabled: bool = True
    """Whether to follow the events of the workers that publish them."""
    sources: dict[WorkerUrl, list[Source]] = {}
    """By worker URL, one for each data-parallel rank. Other workers are asked for theirs."""
