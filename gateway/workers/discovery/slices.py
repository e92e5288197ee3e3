"""The parts of an EndpointSlice that say where workers are."""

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
    metadata: _Metadata
    address_type: str = ""
    endpoints: list[_Endpoint] | None = None
    ports: list[_Port] | None = None

    def port(self, name: str) -> int | None:
        ports = self.ports or []
        return next((port.port for port in ports if len(ports) == 1 or port.name == name), None)


class SliceList(Struct):
    metadata: _Metadata
    items: list[Slice]


def worker_urls(slices: Iterable[Slice], config: KubernetesConfig) -> Urls:
    """A dual-stack pod stands in two slices and is one worker, at its IPv4 address."""
    by_pod: dict[tuple[str, int], str] = {}
    for part in sorted(slices, key=lambda part: part.address_type):
        port = part.port(config.port_name)
        for endpoint in part.endpoints or []:
            if port and endpoint.conditions.usable:
                host = endpoint.addresses[0]
                url = URL.build(scheme=config.scheme, host=host, port=port)
                by_pod.setdefault((endpoint.target_ref.name or host, port), str(url))
    return frozenset(by_pod.values())
