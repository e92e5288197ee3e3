"""The Kubernetes API lists and watches the pods behind a Service."""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, Iterable

import aiohttp
import msgspec
from aiohttp.http_exceptions import LineTooLong
from yarl import URL

from gateway.config.discovery import KubernetesConfig
from gateway.workers.discovery.source import DiscoveryError, Urls

# Every watch ends after this long and a fresh list follows, so nothing stays missed for longer.
WATCH_SECONDS = 60
# Keeps a server that ends every watch at once from being listed in a tight loop.
RELIST_PAUSE_SECONDS = 0.5
MAX_EVENT_BYTES = 4 * 2**20  # etcd holds no object over 1.5 MiB
_LIST_TIMEOUT = aiohttp.ClientTimeout(total=10)
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=WATCH_SECONDS + 10, connect=10)
_HINTS = {
    401: ": it does not accept the token",
    403: ": the service account needs `list` and `watch` on `endpointslices`",
}


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    resource_version: str = ""


class _Conditions(msgspec.Struct):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None

    @property
    def usable(self) -> bool:
        # Unknown means ready. With `publishNotReadyAddresses`, only the other two tell the truth.
        return self.ready is not False and self.serving is not False and not self.terminating


class _Endpoint(msgspec.Struct, rename="camel"):
    addresses: list[str]
    conditions: _Conditions = msgspec.field(default_factory=_Conditions)
    target_ref: _Metadata = msgspec.field(default_factory=_Metadata)


class _Port(msgspec.Struct):
    name: str | None = None
    port: int | None = None


class Slice(msgspec.Struct, rename="camel"):
    metadata: _Metadata
    address_type: str = ""
    endpoints: list[_Endpoint] | None = None
    ports: list[_Port] | None = None

    def port(self, name: str) -> int | None:
        ports = self.ports or []
        return next((port.port for port in ports if len(ports) == 1 or port.name == name), None)


class SliceList(msgspec.Struct):
    metadata: _Metadata
    items: list[Slice]


def worker_urls(slices: Iterable[Slice], config: KubernetesConfig) -> Urls:
    """Return a URL for each ready pod. A dual-stack pod is in two slices; IPv4 wins."""
    by_pod: dict[tuple[str, int], str] = {}
    for part in sorted(slices, key=lambda part: part.address_type):
        port = part.port(config.port_name)
        for endpoint in part.endpoints or []:
            if port and endpoint.conditions.usable:
                host = endpoint.addresses[0]
                url = URL.build(scheme=config.scheme, host=host, port=port)
                by_pod.setdefault((endpoint.target_ref.name or host, port), str(url))
    return frozenset(by_pod.values())


class _Event(msgspec.Struct):
    type: str
    object: Slice  # a bookmark and an error have `metadata` too


class EndpointSlices:
    """The source lists the EndpointSlices of some Services, then watches them for changes."""

    def __init__(self, config: KubernetesConfig) -> None:
        self.name = f"kubernetes:{','.join(config.services)}"
        self._config = config

    async def follow(self) -> AsyncGenerator[Urls]:
        try:
            while True:
                url, session = self._connect()
                async with session:
                    async with session.get(url, timeout=_LIST_TIMEOUT) as reply:
                        listing = msgspec.json.decode(await reply.read(), type=SliceList)
                    slices = {part.metadata.name: part for part in listing.items}
                    yield worker_urls(slices.values(), self._config)
                    watch = url.extend_query(
                        watch="true",
                        resourceVersion=listing.metadata.resource_version,
                        timeoutSeconds=WATCH_SECONDS,
                    )
                    async with session.get(watch, timeout=_WATCH_TIMEOUT) as reply:
                        async for line in reply.content:
                            if not _apply(msgspec.json.decode(line, type=_Event), slices):
                                break
                            yield worker_urls(slices.values(), self._config)
                await asyncio.sleep(RELIST_PAUSE_SECONDS)
        except (aiohttp.ClientError, LineTooLong, OSError, ValueError) as error:
            raise DiscoveryError(_describe(error)) from None

    def _connect(self) -> tuple[URL, aiohttp.ClientSession]:
        """Open a session. It rereads the files, because the kubelet rotates the token."""
        config, folder = self._config, self._config.service_account
        server = URL(str(config.api_url)) if config.api_url else _own_cluster()
        token = (folder / "token").read_text().strip()
        namespace = config.namespace or (folder / "namespace").read_text().strip()
        trusted = ssl.create_default_context(cadata=(folder / "ca.crt").read_text())
        url = server / "apis/discovery.k8s.io/v1/namespaces" / namespace / "endpointslices"
        selector = f"kubernetes.io/service-name in ({','.join(config.services)})"
        return url.with_query(labelSelector=selector), aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trusted),
            headers={"Authorization": f"Bearer {token}"},
            raise_for_status=True,
            read_bufsize=MAX_EVENT_BYTES,
        )


def _apply(event: _Event, slices: dict[str, Slice]) -> bool:
    """Apply a watch event. Return False on an error, such as 410, which needs a new list."""
    if event.type in ("ADDED", "MODIFIED"):
        slices[event.object.metadata.name] = event.object
    elif event.type == "DELETED":
        slices.pop(event.object.metadata.name, None)
    return event.type != "ERROR"


def _own_cluster() -> URL:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not host or not port:
        raise DiscoveryError("this is not a pod; set discovery.kubernetes.api_url")
    return URL.build(scheme="https", host=host, port=int(port))


def _describe(error: Exception) -> str:
    """Describe a failure safely. aiohttp's own messages can quote headers, and so the token."""
    if isinstance(error, aiohttp.ClientResponseError):
        return f"the API server answered {error.status}{_HINTS.get(error.status, '')}"
    if isinstance(error, ssl.SSLError | aiohttp.ClientSSLError):
        return "ca.crt does not vouch for the API server"
    if isinstance(error, aiohttp.ClientError | TimeoutError):
        return "the API server cannot be reached"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}"
    return "the API server's answer is not about EndpointSlices"
