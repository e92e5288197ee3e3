"""The `discovery` section of the config file."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, HttpUrl, PositiveFloat
from yarl import URL

from gateway.section import Section


def _worker_url(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ValueError("a worker is a URL such as http://10.0.0.5:8000")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError("a worker's URL is shown in logs, so it takes no credentials or query")
    url.raw_host.encode("idna")  # the resolver would refuse an empty or overlong label
    return str(url).rstrip("/").removesuffix("/v1")


WorkerUrl = Annotated[str, AfterValidator(_worker_url)]
# These names go into a path and a label selector.
Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)]


class KubernetesConfig(Section):
    services: list[Name] = Field(min_length=1)
    """The Services whose ready endpoints are workers."""
    namespace: Name | None = None
    """Where the Services are. The default is the gateway's own namespace."""
    port_name: Name = "http"
    """Which port to use, of a Service that has several."""
    scheme: Literal["http", "https"] = "http"
    """What the workers speak."""
    api_url: HttpUrl | None = None
    """The API server. The default is the one that Kubernetes tells the pod about."""
    service_account: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    """The folder that holds `token`, `ca.crt` and `namespace`."""


class DiscoveryConfig(Section):
    kubernetes: KubernetesConfig | None = None
    """Follows the EndpointSlices of Services."""
    dns: list[WorkerUrl] = []
    """URLs whose host name has an address for each worker."""
    refresh_seconds: PositiveFloat = 5
    """The pause between two look-ups in DNS, and after a failure."""

    @property
    def enabled(self) -> bool:
        return bool(self.kubernetes or self.dns)
