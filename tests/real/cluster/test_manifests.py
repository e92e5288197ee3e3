"""The manifests apply, and agree with each other and with the programs that they start."""

import copy
import json
import os
import subprocess

import pytest
import yaml

from gateway.config import Config
from tests.real.cluster.manifests import K8S, gateway_settings, pod, rendered
from tests.real.programs import free_ports, from_conda, running, wait_for
from tests.real.vllm import RENDERER, _environment

COMPONENTS = sorted((K8S / "components").iterdir())
OVERLAYS = sorted(path.parent for path in K8S.glob("*/kustomization.yaml"))
GATEWAY = {"app.kubernetes.io/name": "warmgate"}
PARSE_FLAGS = """
import dataclasses, json, sys
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = FlexibleArgumentParser()
ServeSubcommand().subparser_init(parser.add_subparsers())
flags = parser.parse_args(sys.argv[1:])
ServeSubcommand().validate(flags)
print(json.dumps([flags.shutdown_timeout, dataclasses.asdict(flags.kv_events_config)]))
"""


@pytest.fixture(scope="module")
def operator_kinds(cluster):
    """Stand-ins for the Prometheus Operator's kinds. They accept any field."""
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True}
    for kind in ("PodMonitor", "PrometheusRule"):
        plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
            },
        }
        cluster.apply(definition)
        cluster.kubectl("wait", "--for=condition=Established", f"crd/{plural}.{group}")


@pytest.mark.parametrize("folder", OVERLAYS, ids=lambda path: path.name)
def test_each_overlay_applies_without_a_warning(cluster, operator_kinds, folder):
    assert "statefulset.apps/vllm" in cluster.kubectl("apply", "-k", folder)


@pytest.mark.parametrize("component", COMPONENTS, ids=lambda path: path.name)
def test_each_component_applies_alone(cluster, operator_kinds, component, tmp_path):
    base, added = (os.path.relpath(path, tmp_path) for path in (K8S / "base", component))
    overlay = {"namespace": "warmgate", "resources": [base], "components": [added]}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    applied = cluster.kubectl("apply", "-k", tmp_path)
    assert len(applied.splitlines()) > len(rendered(K8S))
    Config.model_validate(gateway_settings(tmp_path))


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


def test_vllm_takes_the_workers_flags_and_has_time_to_drain():
    spec = pod("StatefulSet", "vllm")
    (container,) = spec["containers"]
    assert container["image"].endswith(f":v{RENDERER[1]}")
    command = ["python", "-c", PARSE_FLAGS, *container["command"][1:], *container["args"]]
    environment = _environment(*RENDERER) | {"VLLM_TARGET_DEVICE": "cpu"}
    output = subprocess.check_output(command, env=environment)
    drain_seconds, events = json.loads(output.splitlines()[-1])
    needed = container["lifecycle"]["preStop"]["sleep"]["seconds"] + drain_seconds
    assert spec["terminationGracePeriodSeconds"] > needed > 120
    assert events["publisher"] == "zmq"
    opened = {f"tcp://*:{port['containerPort']}" for port in container["ports"]}
    assert {events["endpoint"], events["replay_endpoint"]} < opened


def test_valkey_takes_its_flags(tmp_path):
    (container,) = pod("StatefulSet", "valkey")["containers"]
    folder, (port,) = from_conda("valkey-server"), free_ports(1)
    flags = [tmp_path if flag == "/data" else flag for flag in container["args"]]
    command = [folder / "valkey-server", *flags, "--bind", "127.0.0.1", "--port", port]
    with running(command, tmp_path) as valkey:
        wait_for(valkey, lambda: "Ready to accept" in valkey.log.read_text())
    assert (tmp_path / "appendonlydir").is_dir()
