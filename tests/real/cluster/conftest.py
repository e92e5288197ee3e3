import pytest

from tests.real.cluster.api_server import ApiServer
from tests.real.cluster.manifests import K8S

ADDED_KINDS = {
    "PodMonitor": "monitoring.coreos.com",
    "PrometheusRule": "monitoring.coreos.com",
    "HTTPRoute": "gateway.networking.k8s.io",
}


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """An API server on which `kubectl apply -k k8s` has run."""
    with ApiServer(tmp_path_factory.mktemp("cluster")) as server:
        server.kubectl("apply", "-k", K8S)
        yield server


@pytest.fixture(scope="package")
def added_kinds(cluster):
    """Stand-ins for the Prometheus Operator's kinds and for HTTPRoute. They accept any field."""
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True}
    for kind, group in ADDED_KINDS.items():
        plural = f"{kind.lower()}s"
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": f"{plural}.{group}",
                "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"},
            },
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
            },
        }
        cluster.apply(definition)
        cluster.kubectl("wait", "--for=condition=Established", f"crd/{plural}.{group}")


@pytest.fixture(autouse=True)
def valkey_password(monkeypatch):
    """A gateway's pod has this variable, so its config can be loaded only with it."""
    monkeypatch.setenv("WARMGATE_VALKEY_PASSWORD", "a-password")
