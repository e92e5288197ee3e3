"""The `kv_events` section of the config file."""

from typing import Annotated

from pydantic import Field

from gateway.config.section import Section, WorkerUrl

Endpoint = Annotated[str, Field(pattern=r"^(tcp://[^*\s]+:\d+|ipc://.+)$")]


class Source(Section):
    """These are the ZeroMQ endpoints of one engine's KV events."""

    endpoint: Endpoint
    """Where one engine publishes, such as tcp://10.0.0.5:5557."""
    replay_endpoint: Endpoint | None = None
    """Where the engine replays events that a subscriber missed."""


class KvEventsConfig(Section):
    """These settings control the subscriptions to the workers' KV events."""

    enabled: bool = True
    """Whether to follow the events of the workers that publish them."""
    sources: dict[WorkerUrl, list[Source]] = {}
    """Endpoints by worker URL, one per data-parallel rank. Unlisted workers are asked."""
