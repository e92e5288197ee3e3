"""The `discovery` section of the config file."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, HttpUrl, PositiveFloat

from gateway.config.section import Section, WorkerUrl

# These names go into a path and a label selector.
Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)]


class KubernetesConfig(Section):
    """These settings find workers in the EndpointSlices of Kubernetes Services."""

    services: list[Name] = Field(min_length=1)
    """The Services whose ready endpoints are workers."""
    prefill_services: list[Name] = []
    """The Services whose ready endpoints are prefill workers."""
    namespace: Name | None = None
    """Where the Services are. The default is the gateway's own namespace."""
    port_name: Name = "http"
    """Which port to use, of a Service that has several."""
    scheme: Literal["http", "https"] = "http"
    """The scheme of the workers' URLs."""
    api_url: HttpUrl | None = None
    """The API server. The default is the one named in the pod's environment."""
    service_account: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    """The folder that holds `token`, `ca.crt` and `namespace`."""


class DiscoveryConfig(Section):
    """These settings find workers while the gateway runs."""

    kubernetes: KubernetesConfig | None = None
    """Follows the EndpointSlices of Services."""
    dns: list[WorkerUrl] = []
    """URLs whose host name has an address for each worker."""
    prefill_dns: list[WorkerUrl] = []
    """URLs whose host name has an address for each prefill worker."""
    refresh_seconds: PositiveFloat = 5
    """The pause between two look-ups in DNS, and after a failure."""

    @property
    def enabled(self) -> bool:
        return bool(self.kubernetes or self.dns)

    @property
    def finds_prefill_workers(self) -> bool:
        return bool(self.prefill_dns or (self.kubernetes and self.kubernetes.prefill_services))

    def prefill(self) -> "DiscoveryConfig":
        """Return the settings that find the prefill workers in place of the others."""
        kubernetes = None
        if self.kubernetes and (services := self.kubernetes.prefill_services):
            kubernetes = self.kubernetes.model_copy(update={"services": services})
        return self.model_copy(update={"kubernetes": kubernetes, "dns": self.prefill_dns})
