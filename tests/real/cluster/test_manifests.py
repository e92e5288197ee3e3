"""The manifests apply, and agree with each other and with the programs that they start."""

import copy
import os
import shutil
import subprocess
import sys

import pytest
import yaml
from valkey import AuthenticationError, Valkey

from gateway.config import Config
from tests.real.cluster import chart
from tests.real.cluster.manifests import K8S, gateway_settings, pod, rendered
from tests.real.programs import free_ports, from_conda, running, wait_for

COMPONENTS = sorted((K8S / "components").iterdir())
OVERLAYS = sorted(path.parent for path in K8S.glob("*/kustomization.yaml"))
GATEWAY = {"app.kubernetes.io/name": "warmgate"}


def test_the_manifests_are_current(tmp_path):
    fresh = shutil.copytree(K8S, tmp_path / "k8s", symlinks=True)
    (tmp_path / "docs").mkdir()
    environment = os.environ | {"PATH": str(chart.programs())}
    subprocess.run([sys.executable, fresh / "render"], env=environment, check=True)
    advice = "run: python k8s/render"
    assert rendered(fresh) == rendered(K8S), advice
    assert rendered(fresh / "full") == rendered(), advice
    assert rendered(fresh / "components/ingress") == rendered(K8S / "components/ingress"), advice


@pytest.mark.parametrize("folder", OVERLAYS, ids=lambda path: path.name)
def test_each_overlay_applies_without_a_warning(cluster, added_kinds, folder):
    assert "statefulset.apps/vllm" in cluster.kubectl("apply", "-k", folder)


@pytest.mark.parametrize("component", COMPONENTS, ids=lambda path: path.name)
def test_each_component_applies_alone(cluster, added_kinds, component, tmp_path):
    base, added = (os.path.relpath(path, tmp_path) for path in (K8S / "base", component))
    overlay = {"namespace": "warmgate", "resources": [base], "components": [added]}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    applied = cluster.kubectl("apply", "-k", tmp_path)
    assert len(applied.splitlines()) == len(rendered(tmp_path))
    assert rendered(tmp_path) != rendered(K8S)
    Config.model_validate(gateway_settings(tmp_path))


@pytest.mark.parametrize("folder", OVERLAYS, ids=lambda path: path.name)
def test_no_overlay_opens_a_gateway_without_keys_to_the_outside(folder):
    has_route = any(kind in ("Ingress", "HTTPRoute") for kind, _ in rendered(folder))
    assert not has_route or gateway_settings(folder).get("tenants")


def test_the_namespace_warns_of_a_pod_that_is_not_restricted(cluster):
    careless = copy.deepcopy(rendered(K8S)["Deployment", "warmgate"])
    del careless["spec"]["template"]["spec"]["securityContext"]
    result = cluster.attempt("apply", "--dry-run=server", "-f", "-", given=careless)
    assert 'would violate PodSecurity "restricted' in result.stderr


def test_the_gateway_may_only_follow_endpoint_slices_of_its_namespace(cluster):
    def rights(account, *where):
        user = f"system:serviceaccount:warmgate:{account}"
        listing = cluster.kubectl("auth", "can-i", "--list", "--as", user, *where)
        return {" ".join(line.split()) for line in listing.splitlines()}

    expected = {"endpointslices.discovery.k8s.io [] [] [list watch]"}
    assert rights("warmgate") - rights("default") == expected
    assert rights("warmgate", "--namespace", "default") == rights("default")


@pytest.mark.parametrize("name", ["vllm", "valkey"])
def test_only_the_gateway_may_reach_what_holds_prompts(name):
    labels = rendered()["StatefulSet", name]["spec"]["template"]["metadata"]["labels"]
    (rule,) = [
        rule
        for (kind, _), policy in rendered().items()
        if kind == "NetworkPolicy"
        and policy["spec"]["podSelector"].get("matchLabels", {}).items() <= labels.items()
        for rule in policy["spec"]["ingress"]
    ]
    assert rule["from"] == [{"podSelector": {"matchLabels": GATEWAY}}]
    assert rendered()["Deployment", "warmgate"]["spec"]["selector"]["matchLabels"] == GATEWAY
    (container,) = pod("StatefulSet", name)["containers"]
    assert {p["port"] for p in rule["ports"]} == {p["containerPort"] for p in container["ports"]}


def test_no_pod_gets_service_variables():
    specs = [one["spec"] for one in rendered().values() if "template" in one.get("spec", {})]
    assert [spec["template"]["spec"]["enableServiceLinks"] for spec in specs] == [False] * 3


def test_the_gateway_is_probed_where_it_listens_and_has_time_to_drain():
    config, spec = Config.model_validate(gateway_settings()), pod("Deployment", "warmgate")
    ports = {port["name"]: port["containerPort"] for port in spec["containers"][0]["ports"]}
    assert ports == {"http": config.port, "admin": config.admin_port}
    needed = config.drain_delay_seconds + config.timeouts.drain_seconds
    assert spec["terminationGracePeriodSeconds"] > needed > 120


def test_the_summaries_component_only_adds_settings():
    assert gateway_settings(K8S).items() < gateway_settings().items()


def test_valkey_takes_its_flags(tmp_path):
    (container,) = pod("StatefulSet", "valkey")["containers"]
    folder, (port,) = from_conda("valkey-server"), free_ports(1)
    filled = {"/data": tmp_path, "$(VALKEY_PASSWORD)": "a-password"}
    flags = [filled.get(flag, flag) for flag in container["args"]]
    command = [folder / "valkey-server", *flags, "--bind", "127.0.0.1", "--port", port]
    with running(command, tmp_path) as valkey:
        wait_for(valkey, lambda: "Ready to accept" in valkey.log.read_text())
        with Valkey("127.0.0.1", port) as client, pytest.raises(AuthenticationError):
            client.ping()
        with Valkey("127.0.0.1", port, password="a-password") as client:
            assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "volatile-lru"}
    assert (tmp_path / "appendonlydir").is_dir()
