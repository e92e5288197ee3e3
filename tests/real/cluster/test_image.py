"""The built image runs the pod that Helm installed, in front of a real engine.

The pod shares this machine's network, so its values move it to loopback and name the engine.
"""

import asyncio
import os
import shutil
import signal
import subprocess
from contextlib import suppress

import aiohttp
import psutil
import pytest

from tests.real.cluster import image
from tests.real.cluster.chart import Release
from tests.real.programs import free_ports, running
from tests.support.models import SMOLLM2
from tests.support.process import Served
from tests.support.rig import Reply, ask, until

KEY = "the-tenants-key"
AUTHORIZED = {"Authorization": f"Bearer {KEY}"}
SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class Pod:
    """Does the kubelet's part: it fills the volumes, starts the container and sends the probes."""

    def __init__(self, release, built, folder):
        self._release, self._folder = release, folder
        deployment = release.objects("deployments")["Deployment", release.name]
        self.spec = deployment["spec"]["template"]["spec"]
        self.container = image.Container(built, self.spec, folder)
        self.ports = {one["name"]: one["containerPort"] for one in self.container.spec["ports"]}
        self.update_config()
        account, cluster = folder / "account", release.cluster
        account.mkdir()
        create = ("create", "token", self.spec["serviceAccountName"], "-n", release.namespace)
        (account / "token").write_text(cluster.kubectl(*create))
        (account / "namespace").write_text(release.namespace)
        shutil.copy(cluster.folder / "server.crt", account / "ca.crt")
        self.container.mount(account, SERVICE_ACCOUNT)
        self.container.mount("/etc/resolv.conf", "/etc/resolv.conf")
        self.container.mount("/etc/hosts", "/etc/hosts")
        self.container.mount(image.host_authorities(), image.AUTHORITIES)

    def update_config(self):
        config_map = self._release.objects("configmaps")["ConfigMap", self._release.name]
        for name, text in config_map["data"].items():
            (self._folder / "config" / name).write_text(text)

    def command(self, *arguments):
        hub = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
        return self.container.command(
            *arguments,
            **hub,
            SSL_CERT_FILE=image.AUTHORITIES,
            KUBERNETES_SERVICE_HOST="127.0.0.1",
            KUBERNETES_SERVICE_PORT=str(self._release.cluster.port),
        )

    async def probe(self, kind):
        """Return the status, or None if nothing listens."""
        target = self.container.spec[f"{kind}Probe"]["httpGet"]
        url = f"http://127.0.0.1:{self.ports[target['port']]}{target['path']}"
        with suppress(aiohttp.ClientConnectionError):
            async with aiohttp.request("GET", url) as reply:
                return reply.status

    async def until_probe(self, kind, status):
        async def answered():
            await asyncio.sleep(0.1)
            return await self.probe(kind) == status

        await until(answered, 180)


@pytest.fixture(scope="module")
def built():
    with image.built() as result:
        yield result


@pytest.fixture
def values(engine_pair):
    port, admin_port = free_ports(2)
    config = {
        "host": "127.0.0.1",
        "port": port,
        "admin_port": admin_port,
        "workers": [engine_pair[0].url],
        "drain_delay_seconds": 1,
        "salt_secret": {"file": "/etc/warmgate-secrets/salt"},
        "tenants": {"support": {"keys": [{"file": "/etc/warmgate-secrets/support"}]}},
    }
    return {"services": ["vllm"], "config": config, "sharedState": {"enabled": False}}


async def test_the_pod_serves_reloads_and_drains(
    built, cluster, engine_pair, values, rig, tmp_path
):
    release = Release(cluster, "image", "image")
    release.install(values)
    pod = Pod(release, built, tmp_path)
    (tmp_path / "secrets" / "salt").write_text("a-salt-that-is-long-enough-to-keep")
    (tmp_path / "secrets" / "support").write_text(KEY)
    sandbox = rig.enter_context(running(pod.command(), tmp_path, start_new_session=True))
    rig.callback(kill_group, sandbox.process)
    gateway = Served(sandbox.process, sandbox.log)
    for kind in ("startup", "liveness", "readiness"):
        await pod.until_probe(kind, 200)

    (process,) = psutil.Process(sandbox.process.pid).children()
    assert set(process.uids()) == {int(built.config["User"])} != {0}
    assert os.statvfs(f"/proc/{process.pid}/root").f_flag & os.ST_RDONLY
    await until(lambda: any(one["method"] == "local" for one in gateway.events("counting")), 180)
    assert list((tmp_path / "scratch").rglob("tokenizer.json"))
    await until(lambda: gateway.events("workers_discovered"))  # with the pod's service account

    client = await rig.client(gateway.url, gateway.admin_url)
    chat = ask("Name a colour.", model=SMOLLM2, max_tokens=4)
    assert (await client.post(chat)).status == 401
    reply = await client.post(chat, headers=AUTHORIZED)
    assert reply.json["choices"][0]["message"]["content"]
    assert int(reply.headers["x-warmgate-prompt-tokens"]) == reply.json["usage"]["prompt_tokens"]

    check = pod.command("check", "--config", "/etc/warmgate/warmgate.yaml")
    checked = await asyncio.to_thread(subprocess.run, check, capture_output=True, text=True)
    assert engine_pair[0].url in checked.stdout, checked.stderr

    values["config"]["aliases"] = {"chat": SMOLLM2}
    release.upgrade(values)
    pod.update_config()
    await until(lambda: gateway.events("config_reloaded"), 180)

    options = {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
    long_chat = chat | options | {"model": "chat", "max_tokens": 40}
    async with client.open(long_chat, headers=AUTHORIZED) as stream:
        assert stream.status == 200
        # A paused engine keeps the stream open for as long as the checks take.
        os.killpg(engine_pair[0].process.pid, signal.SIGSTOP)
        try:
            process.terminate()
            await pod.until_probe("readiness", 503)
            await until(lambda: not is_listening(process, pod.ports["http"]))
            assert await pod.probe("liveness") == 200
        finally:
            os.killpg(engine_pair[0].process.pid, signal.SIGCONT)
        *_, last, end = Reply(200, {}, await stream.read()).events
    assert (last["usage"]["completion_tokens"], end) == (40, "[DONE]")
    assert await asyncio.to_thread(sandbox.process.wait, 60) == 0
    assert gateway.events("stopped")
    assert not gateway.events("task_failed")


def kill_group(leader):
    """The container would outlive bubblewrap, which may not signal another user's process."""
    with suppress(ProcessLookupError):
        os.killpg(leader.pid, signal.SIGKILL)


def is_listening(process, port):
    sockets = process.net_connections()
    return any(one.status == psutil.CONN_LISTEN and one.laddr.port == port for one in sockets)
