"""A source is the endpoint at which one engine publishes KV events."""

import ipaddress

import aiohttp
import msgspec
from yarl import URL

from gateway.config.kv_events import KvEventsConfig, Source
from gateway.workers.connections import Connections


class _Listed(msgspec.Struct):
    endpoint: str | None = None
    replay_endpoint: str | None = None
    enable_kv_cache_events: bool = True
    publisher: str = "zmq"


async def find_sources(
    url: str, config: KvEventsConfig, connections: Connections
) -> list[Source | None]:
    """Return one source per rank. Raise aiohttp.ClientError or TimeoutError if worth a retry."""
    if not config.enabled:
        return []
    if url in config.sources:
        return list(config.sources[url])
    try:
        page = await connections.probe(f"{url}/kv_event_sources")
        ranks = msgspec.json.decode(page, type=dict[int, _Listed])
        return [_source(ranks[rank], URL(url)) for rank in sorted(ranks)]
    except aiohttp.ClientResponseError as error:
        if error.status >= 500:
            raise
    except ValueError:
        pass  # not vLLM's page
    return []


def _source(listed: _Listed, worker: URL) -> Source | None:
    endpoint = _reachable(listed.endpoint, worker)
    if not (endpoint and listed.enable_kv_cache_events and listed.publisher == "zmq"):
        return None
    return Source(endpoint=endpoint, replay_endpoint=_reachable(listed.replay_endpoint, worker))


def _reachable(endpoint: str | None, worker: URL) -> str | None:
    """Turn a bind address, often a wildcard, into one on the worker's host and no other."""
    scheme, _, address = (endpoint or "").partition("://")
    if scheme == "tcp":
        return f"tcp://{worker.host_subcomponent}:{address.rpartition(':')[2]}"
    return endpoint if scheme == "ipc" and _is_local(worker.host or "") else None


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
