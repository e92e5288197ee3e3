"""Discovery against a real API server, with the shipped service account's token.

The workers' addresses are from the ranges for documentation, and nothing dials them.
"""

import asyncio
import json
import logging
import shutil
import time

import psutil
import pytest

from gateway.config.discovery import DiscoveryConfig
from gateway.workers.discovery import kubernetes
from gateway.workers.discovery.follow import discover
from tests.real.cluster.manifests import K8S, gateway_settings
from tests.support.rig import until

SLICES = "/apis/discovery.k8s.io/v1/namespaces/warmgate/endpointslices"


def endpoint(number, **conditions):
    address = f"192.0.2.{number}"
    return {"addresses": [address], "conditions": conditions, "targetRef": {"name": f"p{number}"}}


def part(*endpoints, name="a", service="vllm", family="IPv4"):
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
        "addressType": family,
        "ports": [{"name": "kv-events", "port": 5557}, {"name": "http", "port": 8000}],
        "endpoints": list(endpoints),
    }


class Follower:
    """What a gateway in a pod has: the service account's files, and the shipped config."""

    def __init__(self, cluster, folder, caplog):
        self.cluster, self.folder, self.caplog = cluster, folder, caplog
        self.answers = []
        shutil.copy(cluster.folder / "server.crt", folder / "ca.crt")
        (folder / "namespace").write_text("warmgate")
        self.use_token("warmgate")

    def use_token(self, account):
        (self.folder / "token").write_text(self.cluster.kubectl("create", "token", account))

    def start(self, on_change=None):
        shipped = gateway_settings(K8S)["discovery"]["kubernetes"]
        config = DiscoveryConfig(
            kubernetes=shipped | {"service_account": self.folder}, refresh_seconds=0.1
        )
        self.task = asyncio.create_task(discover(config, on_change or self.answers.append))

    async def sees(self, *numbers):
        wanted = {f"http://192.0.2.{number}:8000" for number in numbers}
        await until(lambda: self.answers[-1:] == [wanted], 50)  # before the timed list

    async def complains(self, words):
        def logged():
            fields = [getattr(record, "fields", {}) for record in self.caplog.records]
            return any(words in one.get("problem", "") for one in fields)

        await until(logged)


@pytest.fixture
async def follower(cluster, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "warmgate")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    cluster.kubectl("delete", "endpointslices", "--all")
    cluster.apply(part(endpoint(1)))
    follower = Follower(cluster, tmp_path, caplog)
    yield follower
    assert follower.task.cancel(), "discovery ended by itself"
    await asyncio.wait([follower.task])
    sockets = psutil.Process().net_connections
    await until(lambda: all(cluster.port not in one.raddr for one in sockets()))


async def test_workers_come_and_go(cluster, follower):
    follower.start()
    await follower.sees(1)
    cluster.apply(part(endpoint(9), name="other", service="other"))
    cluster.apply(part(endpoint(1), endpoint(2, ready=True), endpoint(3, ready=False)))
    await follower.sees(1, 2)
    cluster.apply(part(endpoint(4), name="b"))
    await follower.sees(1, 2, 4)
    cluster.apply(part(endpoint(2)))
    await follower.sees(2, 4)
    cluster.kubectl("delete", "endpointslice", "b")
    await follower.sees(2)
    cluster.apply(part())
    await follower.sees()


async def test_a_terminating_worker_leaves_though_it_still_serves(cluster, follower):
    follower.start()
    await follower.sees(1)
    going = endpoint(1, ready=False, serving=True, terminating=True)
    published_anyway = endpoint(2, ready=True, serving=True, terminating=True)
    cluster.apply(part(going, published_anyway, endpoint(3, ready=True, terminating=False)))
    await follower.sees(3)


async def test_a_dual_stack_pod_is_one_worker(cluster, follower):
    six = [endpoint(number) | {"addresses": [f"2001:db8::{number}"]} for number in (1, 2)]
    cluster.apply(part(*six, name="six", family="IPv6"))
    follower.start()
    await until(lambda: follower.answers)
    assert follower.answers == [{"http://192.0.2.1:8000", "http://[2001:db8::2]:8000"}]


async def test_the_largest_slice_arrives_as_one_event(cluster, follower):
    follower.start()
    await follower.sees(1)
    many = [
        {"addresses": [f"2001:db8::{n:x}"], "targetRef": {"name": f"{'p' * 200}{n}"}}
        for n in range(1, 1001)
    ]
    cluster.kubectl("create", "-f", "-", given=part(*many, name="many", family="IPv6"))
    await until(lambda: len(follower.answers[-1]) == 1001)
    assert "discovery_failed" not in follower.caplog.messages


async def test_a_version_that_is_gone_leads_to_a_new_list(cluster, follower):
    def is_gone(version):
        url = f"{SLICES}?watch=1&timeoutSeconds=1&resourceVersion={version}"
        return '"code":410' in cluster.kubectl("get", "--raw", url)

    def stall_between_list_and_watch(urls):
        if not answers:
            cluster.apply(part(endpoint(2)))
            version = json.loads(cluster.kubectl("get", "--raw", SLICES))["metadata"]
            deadline = time.monotonic() + 60
            while not is_gone(version["resourceVersion"]):
                assert time.monotonic() < deadline
        answers.append(urls)

    answers = follower.answers
    follower.start(stall_between_list_and_watch)
    await follower.sees(2)
    cluster.apply(part(endpoint(3)))
    await follower.sees(3)


async def test_workers_stay_while_the_api_server_restarts(cluster, follower):
    follower.start()
    await follower.sees(1)
    cluster.stop()
    try:
        await follower.complains("cannot be reached")
    finally:
        cluster.start()
    cluster.apply(part(endpoint(2)))  # the loop has not run since the start, so no watch sees this
    await follower.sees(2)
    assert len(follower.answers) == 2


async def test_a_refusal_names_its_cause_and_a_new_token_is_picked_up(cluster, follower):
    (follower.folder / "token").write_text("expired-token")
    follower.start()
    await follower.complains("does not accept the token")
    cluster.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "idle"}})
    follower.use_token("idle")
    await follower.complains("needs `list` and `watch`")
    assert not follower.answers
    follower.use_token("warmgate")
    await follower.sees(1)
    assert "expired-token" not in str([vars(record) for record in follower.caplog.records])


async def test_each_watch_ends_in_time_and_the_next_follows(cluster, follower, monkeypatch):
    monkeypatch.setattr(kubernetes, "WATCH_SECONDS", 1)
    follower.start()
    await follower.sees(1)
    (follower.folder / "token").unlink()  # only a new list reads it
    await follower.complains("token: No such file")
