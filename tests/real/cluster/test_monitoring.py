"""A real Prometheus scrapes a gateway that has every feature on, in front of simulated workers."""

import asyncio
import itertools
import json
import math
import re
import urllib.request
from contextlib import ExitStack

import pytest
import yaml

from tests.real.cluster.manifests import K8S, rendered
from tests.real.cluster.prometheus import MONITORING, alerts, promtool, rule_file
from tests.real.programs import free_ports, from_debian, running, wait_for
from tests.support.process import served, worker_flags

MANUAL = (K8S.parent / "docs" / "monitoring.md").read_text()
REFERENCE = (K8S.parent / "docs" / "reference" / "metrics.md").read_text()
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
VARIABLES = {"$__rate_interval": "1m", "$__range": "1h", "$namespace": ".*", "$model": ".*"}
SETTINGS = {
    "prices": {"input": 0.4, "cached_input": 0.04, "output": 1.6},
    "models": {"absent": {"fallback": ["simulated"]}},
    "tenants": {"acme": {"tokens_per_day": 10**9}},
    "tenant_header": "x-tenant",
    "salt_secret": {"env": "SALT"},
    "context_budget": {"window": 1024, "pools": {"history": 300}, "summaries": True},
}


@pytest.fixture
async def client(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("SALT", "salt")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "warmgate.yaml").write_text(yaml.safe_dump(SETTINGS))
    prefiller, *workers = await rig.simulated(3)
    flags = ("--prefill-worker", prefiller, *worker_flags(workers))
    start = served("--config", "warmgate.yaml", *flags, cwd=tmp_path)
    with ExitStack() as stack:
        gateway = await asyncio.to_thread(stack.enter_context, start)
        yield await rig.client(gateway.url, gateway.admin_url)


@pytest.fixture
def prometheus(client, tmp_path):
    target = {"targets": [client.admin_url.removeprefix("http://")], "labels": {"namespace": "n"}}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [rule_file(tmp_path).name],
        "scrape_configs": [{"job_name": "warmgate", "static_configs": [target]}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command = [from_debian("prometheus", "prometheus"), *flags, "--web.listen-address", address]
    with running(command, tmp_path) as server:
        wait_for(server, lambda: not urllib.request.urlopen(f"http://{address}/-/ready").close())
        yield f"http://{address}/api/v1"


async def converse(client, topic):
    messages = []
    for turn in range(16):
        messages.append({"role": "user", "content": f"Tell me fact {turn} about topic {topic}."})
        reply = await client.post(
            {"model": "absent" if turn else "simulated", "messages": messages},
            headers={"x-tenant": "acme"},
        )
        assert reply.status == 200, reply.raw
        messages.append({"role": "assistant", "content": f"Fact {turn} is a long one. " * 12})


def queries():
    panels = [target["expr"] for p in DASHBOARD["panels"] for target in p.get("targets", [])]
    menus = re.findall(r"label_values\((.*?), (\w+)\)", str(DASHBOARD["templating"]))
    menus = [f"count by ({label}) ({series})" for series, label in menus]
    written = re.findall(r"\| `(.*\[5m\].*)` \|", MANUAL)
    assert panels and menus and written
    for query in (*panels, *menus, *written):
        yield re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query)


async def test_every_query_has_data_and_every_metric_is_sound(client, prometheus):
    async def ask(path, **parameters):
        reply = await client.request("GET", f"{prometheus}/{path}", params=parameters)
        assert reply.status == 200, (parameters, reply.raw)
        return reply.json["data"]

    async def has_numbers(query):
        values = [float(one["value"][1]) for one in (await ask("query", query=query))["result"]]
        return bool(values) and all(map(math.isfinite, values))

    empty = list(queries())
    for topic in itertools.count():
        await converse(client, topic)
        await asyncio.sleep(1)
        if not (empty := [query for query in empty if not await has_numbers(query)]):
            break
        assert topic < 40, empty

    rules = [rule for group in (await ask("rules"))["groups"] for rule in group["rules"]]
    assert {rule["name"]: rule.get("lastError") for rule in rules} == dict.fromkeys(alerts())
    scaler = rendered()["HorizontalPodAutoscaler", "vllm"]
    for name in set(re.findall(r"warmgate_\w+", f"{alerts()} {scaler}")):
        assert await has_numbers(name), name

    page = (await client.admin("/metrics")).raw.decode()
    # promtool skips a metric that has no series yet.
    padded = re.sub(r"# TYPE (\w+) (counter|gauge)\n(?!\1)", r"\g<0>\1 0\n", page)
    promtool("check", "metrics", given=padded)
    rows = re.findall(r"^\| (`.*?) \|", REFERENCE.partition("## Metrics")[2], re.MULTILINE)
    listed = set(re.findall(r"`(\w+)`", " ".join(rows)))
    assert set(re.findall(r"# TYPE warmgate_(\w+)", page)) == listed
