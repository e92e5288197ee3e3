"""This module reads worker URLs from Kubernetes EndpointSlices."""

from collections.abc import Iterable

from msgspec import Struct, field
from yarl import URL

from gateway.config.discovery import KubernetesConfig
from gateway.workers.discovery.source import Urls


class _Metadata(Struct, rename="camel"):
    name: str = ""
    resource_version: str = ""


class _Conditions(Struct):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None

    @property
    def usable(self) -> bool:
        # Unknown means ready. With `publishNotReadyAddresses`, only the other two tell the truth.
        return self.ready is not False and self.serving is not False and not self.terminating


class _Endpoint(Struct, rename="camel"):
    addresses: list[str]
    conditions: _Conditions = field(default_factory=_Conditions)
    target_ref: _Metadata = field(default_factory=_Metadata)


class _Port(Struct):
    name: str | None = None
    port: int | None = None


class Slice(Struct, rename="camel"):
    """This holds the fields of an EndpointSlice that locate workers."""

    metadata: _Metadata
    address_type: str = ""
    endpoints: list[_Endpoint] | None = None
    ports: list[_Port] | None = None

    def port(self, name: str) -> int | None:
        ports = self.ports or []
        return next((port.port for port in ports if len(ports) == 1 or port.name == name), None)


class SliceList(Struct):
    """This is the API server's reply to a list request."""

    metadata: _Metadata
    items: list[Slice]


def worker_urls(slices: Iterable[Slice], config: KubernetesConfig) -> Urls:
    """Returns a URL for each ready pod. A dual-stack pod is in two slices; IPv4 wins."""
    by_pod: dict[tuple[str, int], str] = {}
    for part in sorted(slices, key=lambda part: part.address_type):
        port = part.port(config.port_name)
        for endpoint in part.endpoints or []:
            if port and endpoint.conditions.usable:
                host = endpoint.addresses[0]
                url = URL.build(scheme=config.scheme, host=host, port=port)
                by_pod.setdefault((endpoint.target_ref.name or host, port), str(url))
    return frozenset(by_pod.values())
