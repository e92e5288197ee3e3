import pytest

from tests.real.cluster.api_server import ApiServer
from tests.real.cluster.manifests import K8S


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """An API server on which `kubectl apply -k k8s` has run."""
    with ApiServer(tmp_path_factory.mktemp("cluster")) as server:
        server.kubectl("apply", "-k", K8S)
        yield server
