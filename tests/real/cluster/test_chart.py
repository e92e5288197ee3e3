"""The chart installs, upgrades and uninstalls on a real API server, and refuses wrong values."""

import json
import re
import subprocess
import urllib.request
from itertools import permutations

import pytest
import yaml

from gateway.base.errors import UsageError
from gateway.config import Config
from gateway.config.edits import check_edit
from tests.real.cluster.chart import Release, manifests, template
from tests.real.cluster.manifests import K8S
from tests.real.cluster.prometheus import MONITORING, alerts
from tests.real.vllm import RENDERER, _environment
from tests.support.tenants import secret, tenancy

SERVICES = {"services": ["vllm"]}
LARGE = {"model": "org/Large_1.5", "toolParser": "hermes", "prefill": {"replicas": 1}}
MODELS = {"models": ["Qwen/Qwen3-8B", LARGE]}
NO_TOOLS = {"workers": {"toolParser": "none"}}
ROUTES = {
    "httpRoute": {"enabled": True, "parentRefs": [{"name": "edge"}], "hostnames": ["a.example"]},
    "ingress": {"enabled": True, "host": "a.example", "tlsSecret": "tls"},
}
SWITCHES = ROUTES | {
    "config": {"allow_anonymous": True},
    "monitoring": {"enabled": True, "labels": {"release": "prometheus"}},
    "autoscaling": {"enabled": True},
    "valkey": {"enabled": True},
}
KNOWN_PARSERS = {
    "Qwen/Qwen2.5-7B-Instruct": "hermes",
    "Qwen/Qwen3-8B": "hermes",
    "Qwen/Qwen3-Coder-30B-A3B-Instruct": "qwen3_coder",
    "Qwen/Qwen3.5-9B": "qwen3_coder",
    "meta-llama/Llama-3.1-8B-Instruct": "llama3_json",
    "openai/gpt-oss-20b": "openai",
}
KINDS = (
    "deployments,statefulsets,services,configmaps,serviceaccounts,roles,rolebindings,pdb,hpa,"
    "networkpolicies,ingresses,httproutes,podmonitors,prometheusrules"
)
SWITCHED_KINDS = {"HorizontalPodAutoscaler", "HTTPRoute", "Ingress", "PodMonitor", "PrometheusRule"}
PARSE_FLAGS = """
import dataclasses, json, sys
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = FlexibleArgumentParser()
ServeSubcommand().subparser_init(parser.add_subparsers())
results = []
for arguments in json.loads(sys.argv[1]):
    flags = parser.parse_args(arguments)
    ServeSubcommand().validate(flags)
    role = flags.kv_transfer_config and flags.kv_transfer_config.kv_role
    events = dataclasses.asdict(flags.kv_events_config)
    assert flags.enable_auto_tool_choice, arguments
    assert flags.tool_call_parser in ToolParserManager.list_registered(), arguments
    results.append([flags.shutdown_timeout, events, role])
print(json.dumps(results))
"""


def settings(objects, name="warmgate"):
    return yaml.safe_load(objects["ConfigMap", name]["data"]["warmgate.yaml"])


def pods(objects, kind):
    named = {name: one for (its_kind, name), one in objects.items() if its_kind == kind}
    return {name: one["spec"]["template"]["spec"] for name, one in named.items()}


def worker_pods(objects):
    return {name: pod for name, pod in pods(objects, "StatefulSet").items() if "valkey" not in name}


@pytest.mark.parametrize(
    ("use", "workers", "pools"),
    [
        ("services", SERVICES, set()),
        ("models", MODELS, {"models-qwen3-8b", "models-large-1-5", "models-large-1-5-prefill"}),
    ],
)
def test_a_release_installs_takes_every_switch_and_uninstalls(
    cluster, added_kinds, use, workers, pools
):
    release = Release(cluster, use, use)
    release.install(workers)
    plain = release.objects(KINDS)
    assert set(pods(plain, "StatefulSet")) == pools | {f"{use}-valkey"}
    password = release.objects("secrets")["Secret", f"{use}-valkey"]["data"]["password"]
    assert not {kind for kind, _ in plain} & SWITCHED_KINDS

    release.upgrade(workers | SWITCHES)
    full = release.objects(KINDS)
    assert {kind for kind, _ in full} > SWITCHED_KINDS
    assert set(pods(full, "StatefulSet")) == pools | {f"{use}-valkey"}
    assert {name for kind, name in full if kind == "HorizontalPodAutoscaler"} == pools | {use}
    assert Config.model_validate(settings(full, use)).summary_store.url.count(f"//{use}-valkey:")

    assert release.objects("secrets")["Secret", f"{use}-valkey"]["data"]["password"] == password

    release.upgrade(workers, "--reset-values")
    assert release.objects(KINDS).keys() == plain.keys()
    release.uninstall()
    assert not release.objects(KINDS)

    release.install(workers | SWITCHES)
    assert release.objects(KINDS).keys() == full.keys()
    release.uninstall()
    assert not release.objects(KINDS)


def test_pods_restart_only_for_config_that_cannot_reload(cluster):
    release = Release(cluster, "restarts", "restarts")
    values = NO_TOOLS | {"models": ["a/b"], "config": {"admin_key": {"file": "/key"}}}

    def workloads():
        found = release.objects("deployments,statefulsets")
        return {name: one["spec"]["template"] for (_, name), one in found.items()}

    def restarted_by(**config):
        before = workloads()
        values["config"] |= config
        release.upgrade(values)
        return {name for name, pod in workloads().items() if pod != before.get(name, pod)}

    release.install(values)
    values["models"].append("a/c")
    assert not restarted_by(aliases={"chat": "a/b"}, context_budget={"window": 8192})
    assert settings(release.objects("configmaps"), "restarts")["aliases"] == {"chat": "a/b"}
    assert restarted_by(summary_store={"max_entries": 10}) == {"restarts"}
    assert not restarted_by(admin_key={"file": "/another-key"})
    assert restarted_by(admin_key=None) == {"restarts"}
    assert restarted_by(host="::") == {"restarts"}
    assert restarted_by(tls={"certificate": "/one.pem"}) == {"restarts"}
    assert not restarted_by(tls={"certificate": "/another.pem"})
    assert restarted_by(tls={"certificate": "/another.pem", "client_ca": "/ca.pem"}) == {"restarts"}


def restart_checksum(config):
    pod = manifests(SERVICES | {"config": config})["Deployment", "warmgate"]["spec"]["template"]
    return pod["metadata"]["annotations"]["checksum/restart"]


def test_every_edit_that_a_running_gateway_refuses_rolls_the_pods(tmp_path):
    key, tenants = secret(tmp_path, "key"), tenancy(tmp_path, acme={})
    salt, header = {"salt_secret": tenants["salt_secret"]}, {"tenant_header": "x-team"}
    configs = [
        {},
        {"port": 9000},
        {"admin_port": 9001},
        {"summary_store": {"max_entries": 10}},
        {"shared_state": {"url": "valkey://127.0.0.1"}},
        {"admin_key": key},
        {"worker_key": key},
        {"worker_key": key, "allow_anonymous": True},
        salt,
        salt | header,
        salt | {"tenants": {}},
        tenants,
        tenants | header,
    ]
    loaded = [(Config.model_validate(one), restart_checksum(one), one) for one in configs]
    refused = 0
    for (current, before, old), (edited, after, new) in permutations(loaded, 2):
        try:
            check_edit(current, edited)
        except UsageError:
            refused += 1
            assert before != after, (old, new)
    assert refused > len(configs)


def test_tenants_come_and_go_without_a_restart(tmp_path):
    lists = [tenancy(tmp_path, a={}), tenancy(tmp_path, a={"keys": []}, b={}), tenancy(tmp_path)]
    assert len(set(map(restart_checksum, lists))) == 1


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_needs_keys_or_a_config_that_allows_anyone(route, tmp_path):
    values = SERVICES | {route: ROUTES[route]}
    refusal = template(values)
    assert refusal.returncode
    assert re.search(f"{route}: .*`config.tenants`.*`config.allow_anonymous", refusal.stderr)
    for config in (
        tenancy(tmp_path, acme={}),
        {"worker_key": {"env": "KEY"}},
        {"allow_anonymous": True},
    ):
        assert {kind for kind, _ in manifests(values | {"config": config})} & SWITCHED_KINDS


@pytest.mark.parametrize(
    ("model", "parser"),
    [
        *KNOWN_PARSERS.items(),
        ({"model": "a/b", "toolParser": "mistral", "prefill": {"args": ["--seed=1"]}}, "mistral"),
        ({"model": "Qwen/Qwen3-8B", "toolParser": "qwen3_xml"}, "qwen3_xml"),
        ({"model": "a/b", "args": ["--tool_call_parser", "mistral"]}, "mistral"),
        (
            {"model": "a/b", "args": ["--enable-auto-tool-choice", "--tool-call-parser=xlam"]},
            "xlam",
        ),
        ({"model": "Qwen/Qwen3-8B", "toolParser": "none"}, None),
    ],
)
def test_workers_can_call_tools_unless_the_values_say_otherwise(model, parser):
    specs = worker_pods(manifests({"models": [model]}))
    assert specs
    for spec in specs.values():
        flags = " ".join(spec["containers"][0]["args"])
        expected = [parser] if parser else []
        assert re.findall(r"--tool.call.parser[= ](\S+)", flags) == expected
        assert flags.count("--enable-auto-tool-choice") == len(expected)


def test_the_gateway_expects_each_model_so_that_an_outages_alert_does_not_end():
    models = [
        "a/b",
        {"model": "a/c", "args": ["--served-model-name", "chat", "other"], "prefill": {}},
        {"model": "a/d"},
        {"model": "a/parked", "replicas": 0},
    ]
    own = {"a/d": {"context_budget": {"window": 8192, "recall": False}}}
    objects = manifests(NO_TOOLS | {"models": models, "config": {"models": own}})
    assert settings(objects)["models"] == {"a/b": {}, "chat": {}, **own}


def test_an_upgrade_under_autoscaling_removes_no_pod(cluster):
    release, values = Release(cluster, "scaled", "scaled"), NO_TOOLS | {"models": ["a/b"]}

    def replicas_after_upgrade():
        release.upgrade(values | {"autoscaling": {"enabled": True}})
        found = release.objects("deployments,statefulsets")
        return {name: one["spec"]["replicas"] for (_, name), one in found.items()}

    release.install(values)
    assert replicas_after_upgrade() == {"scaled": 2, "scaled-b": 2, "scaled-valkey": 1}
    cluster.kubectl("scale", "statefulset/scaled-b", "--replicas=6", "-n", "scaled")
    assert replicas_after_upgrade() == {"scaled": 2, "scaled-b": 6, "scaled-valkey": 1}


def test_services_of_another_namespace_may_be_followed(cluster):
    cluster.kubectl("create", "namespace", "serving")
    config = {"discovery": {"kubernetes": {"namespace": "serving", "port_name": "api"}}}
    release = Release(cluster, "front")
    release.install(SERVICES | {"config": config})
    asking = ("auth", "can-i", "watch", "endpointslices", "--as=system:serviceaccount:front:gate")
    answers = [cluster.attempt(*asking, "-n", where).stdout for where in ("serving", "front")]
    assert answers == ["yes\n", "no\n"]
    found = Config.model_validate(settings(release.objects("configmaps"), "gate")).discovery
    assert (found.kubernetes.services, found.kubernetes.port_name) == (["vllm"], "api")


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({}, "`services`"),
        ({"prefillServices": ["p"]}, "`services`"),
        ({"services": ["Not a name"]}, "/services/0"),
        (SERVICES | {"monitorng": {"enabled": True}}, "monitorng"),
        (SERVICES | {"gateway": {"replicas": "two"}}, "/gateway/replicas"),
        (SERVICES | {"httpRoute": {"enabled": True}}, "/httpRoute/parentRefs"),
        (SERVICES | {"httpRoute": {"timeout": "1 hour"}}, "/httpRoute/timeout"),
        (SERVICES | {"config": {"routing": {"polcy": "warm"}}}, "polcy"),
        (SERVICES | {"config": {"port": 70000}}, "/config/port"),
        ({"models": [{"model": "a/b", "prefill": {"replica": 1}}]}, "/models/0/prefill"),
        ({"models": ["a/b"]}, "set `toolParser` for a/b"),
        ({"models": ["Qwen/Qwen3-Embedding-8B"]}, "`toolParser`"),
        ({"models": ["a/same", "b/same"]}, "give b/same a `name`"),
        (MODELS | {"config": {"discovery": {"kubernetes": {"namespace": "x"}}}}, "kubernetes.name"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    result = template(values)
    assert result.returncode
    assert named in result.stderr


def test_the_config_reaches_the_gateway_as_it_was_written():
    config = {
        "workers": ["http://vllm.example:8000"],
        "port": 9000,
        "context_budget": {"mode": "off", "summaries": False},
        "limits": {"max_body_bytes": 2**33},
        "timeouts": {"drain_seconds": 900.5, "chunk_seconds": None},
        "chat_template_kwargs": {"note": "{{ text }}: 'as'\n  it is"},
    }
    objects = manifests({"config": config, "valkey": {"enabled": True}})
    assert settings(objects).items() >= config.items()
    assert ("Role", "warmgate") not in objects
    pod = pods(objects, "Deployment")["warmgate"]
    assert pod["terminationGracePeriodSeconds"] > 910.5
    assert pod["containers"][0]["ports"][0]["containerPort"] == 9000
    assert objects["NetworkPolicy", "warmgate"]["spec"]["ingress"] == [{"ports": [{"port": 9000}]}]


def test_replicas_share_state_through_the_charts_valkey_or_the_users_own():
    objects = manifests(SERVICES)
    config = Config.model_validate(settings(objects))
    assert config.shared_state.url == "valkey://warmgate-valkey:6379/0"
    assert not config.context_budget.summaries
    password = objects["Secret", "warmgate-valkey"]["data"]["password"]
    assert password != manifests(SERVICES)["Secret", "warmgate-valkey"]["data"]["password"]
    assert ("Secret", "warmgate-valkey") not in manifests(SERVICES | {"valkey": {"secret": "own"}})

    own = {"shared_state": {"url": "valkeys://valkey.example"}}
    for values, named in [({"config": own}, own), ({"sharedState": {"enabled": False}}, {})]:
        objects = manifests(SERVICES | values)
        assert not [name for _, name in objects if "valkey" in name]
        assert settings(objects).get("shared_state") == named.get("shared_state")


def test_the_service_takes_a_type_and_annotations_once_clients_need_keys():
    service = {"type": "LoadBalancer", "annotations": {"example.com/internal": "true"}}
    values = SERVICES | {"gateway": {"service": service}}
    assert "anyone who reaches it" in template(values).stderr
    found = manifests(values | {"config": {"allow_anonymous": True}})["Service", "warmgate"]
    assert found["spec"]["type"] == "LoadBalancer"
    assert found["metadata"]["annotations"] == service["annotations"]


def test_a_model_overrides_the_defaults_and_its_prefill_workers_override_it():
    model = {
        "model": "a/b",
        "name": "b",
        "args": ["--no-enable-prefix-caching", "--data-parallel-size", "2"],
        "resources": {"limits": {"nvidia.com/gpu": 2}},
        "prefill": {"replicas": 0},
    }
    objects = manifests(
        {"workers": {"replicas": 3, "toolParser": "none"}, "models": [model, "a/c"]}
    )
    replicas = {n: o["spec"]["replicas"] for (k, n), o in objects.items() if k == "StatefulSet"}
    assert replicas == {"b": 3, "b-prefill": 0, "warmgate-c": 3, "warmgate-valkey": 1}
    for name, pod in worker_pods(objects).items():
        (container,), overridden = pod["containers"], name != "warmgate-c"
        assert container["resources"]["limits"]["nvidia.com/gpu"] == (2 if overridden else 1)
        assert ("--enable-prefix-caching" not in container["args"]) == overridden
        ports = objects["NetworkPolicy", name]["spec"]["ingress"][0]["ports"]
        assert ({"port": 5558} in ports) == overridden


def test_the_roles_are_discovered_apart_and_reach_only_each_other():
    objects = manifests(MODELS | {"services": ["d"], "prefillServices": ["p"]})
    decode, prefill = "warmgate-large-1-5", "warmgate-large-1-5-prefill"
    assert settings(objects)["discovery"]["kubernetes"] == {
        "services": ["d", "warmgate-qwen3-8b", decode],
        "prefill_services": ["p", prefill],
    }
    for name, peers in {decode: [prefill], prefill: [decode], "warmgate-qwen3-8b": []}.items():
        rules = objects["NetworkPolicy", name]["spec"]["ingress"]
        sources = [one["podSelector"]["matchLabels"] for rule in rules for one in rule["from"]]
        assert sources == [{"app.kubernetes.io/name": one} for one in ("warmgate", *peers)]


def test_monitoring_holds_the_alerts_and_the_dashboard_unchanged():
    objects = manifests(SERVICES | SWITCHES)
    groups = objects["PrometheusRule", "warmgate"]["spec"]["groups"]
    assert {rule["alert"]: rule for group in groups for rule in group["rules"]} == alerts()
    dashboard = objects["ConfigMap", "warmgate-dashboard"]["data"]["warmgate.json"]
    assert dashboard == (MONITORING / "dashboard.json").read_text()


def test_the_manuals_values_render():
    manual = (K8S.parent / "docs" / "kubernetes.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for example in examples:
        manifests(SERVICES | yaml.safe_load(example))


def test_vllm_has_the_metrics_that_workers_scale_on(engine_pair):
    reference = (K8S.parent / "docs" / "reference" / "kubernetes.md").read_text()
    names = set(re.findall(r"vllm:\w+", reference))
    with urllib.request.urlopen(f"{engine_pair[0].url}/metrics") as reply:
        exported = set(re.findall(r"^# TYPE (\S+) gauge", reply.read().decode(), re.MULTILINE))
    assert names
    assert names <= exported


def test_vllm_takes_each_roles_flags_and_has_time_to_drain():
    values = yaml.safe_load((K8S / "render" / "kustomize-values.yaml").read_text())
    values["models"] += [LARGE | {"name": "b", "drainSeconds": 900}, *KNOWN_PARSERS]
    specs = worker_pods(manifests(values))
    containers = [spec["containers"][0] for spec in specs.values()]
    commands = [[*one["command"][1:], *one["args"]] for one in containers]
    environment = _environment(*RENDERER) | {"VLLM_TARGET_DEVICE": "cpu"}
    parse = ["python", "-c", PARSE_FLAGS, json.dumps(commands)]
    results = json.loads(subprocess.check_output(parse, env=environment).splitlines()[-1])
    roles = {name: role for name, (_, _, role) in zip(specs, results, strict=True)}
    assert roles == dict.fromkeys(specs) | {"b": "kv_consumer", "b-prefill": "kv_producer"}
    for spec, (drain_seconds, events, _) in zip(specs.values(), results, strict=True):
        (container,) = spec["containers"]
        assert container["image"].endswith(f":v{RENDERER[1]}")
        needed = container["lifecycle"]["preStop"]["sleep"]["seconds"] + drain_seconds
        assert spec["terminationGracePeriodSeconds"] > needed > 120
        assert events["publisher"] == "zmq"
        opened = {f"tcp://*:{port['containerPort']}" for port in container["ports"]}
        assert {events["endpoint"], events["replay_endpoint"]} < opened
