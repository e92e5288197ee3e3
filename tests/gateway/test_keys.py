"""Who is served: revoked keys, the workers' key, and the admin port."""

from pathlib import Path

import pytest

from tests.gateway.test_reload import publish
from tests.support.rig import ask, until
from tests.support.tenants import secret, sent_by, tenancy

CONFIG = """\
workers: [{worker}]
salt_secret: {{file: {folder}/pepper.secret}}
admin_key: {{file: {folder}/admin-key.secret}}
tenants:
  blue:
    keys: [{{file: "{folder}/./blue-key.secret"}}]
  red:
    keys:
      - file: {folder}/red-key.secret
"""


async def status_of(gateway, name):
    """The status of a chat with this key, or with none."""
    return (await gateway.post(ask(), headers=sent_by(name) if name else {})).status


async def until_status(gateway, name, status):
    async def reached():
        return await status_of(gateway, name) == status

    await until(reached)


@pytest.fixture
async def path(rig, tmp_path):
    for value in ("pepper", "admin-key", "blue-key", "red-key"):
        secret(tmp_path, value)
    path = tmp_path / "warmgate.yaml"
    path.write_text(CONFIG.format(worker=(await rig.stub()).url, folder=tmp_path))
    return path


def replace_last_lines(path, count, text=""):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-count]) + text)


REVOCATIONS = {
    "file deleted": lambda path: path.with_name("red-key.secret").unlink(),
    "file emptied": lambda path: path.with_name("red-key.secret").write_text("\n"),
    "empty list": lambda path: replace_last_lines(path, 2, "    keys: []\n"),
    "commented out": lambda path: path.write_text(path.read_text().replace("- file", "# - file")),
    "keys deleted": lambda path: replace_last_lines(path, 2),
}
MISTAKES = {
    "not YAML": "aliases: [\n",
    "unknown key": "aliasses: {}\n",
    "needs a restart": "host: localhost\n",
}


@pytest.mark.parametrize("how", REVOCATIONS)
async def test_a_revoked_key_alone_stops_now_and_at_a_start(rig, path, caplog, how):
    running = await rig.gateway_from(path)
    REVOCATIONS[how](path)
    await until_status(running, "red", 401)
    assert "key_revoked" in caplog.text
    path.write_text("aliases: {new: stub}\n" + path.read_text())

    async def later_edit_applies():
        return (await running.post(ask(model="new"), headers=sent_by("blue"))).status == 200

    await until(later_edit_applies)
    caplog.clear()
    started = await rig.gateway_from(path)
    assert "tenants.red: " in caplog.text or "red has no keys" in caplog.text
    for gateway in (running, started):
        assert [await status_of(gateway, name) for name in ("red", "", "blue")] == [401, 401, 200]


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("how", ["file deleted", "commented out"])
async def test_a_key_stops_whatever_else_is_wrong_with_the_edit(rig, path, how, mistake):
    gateway, before = await rig.gateway_from(path), path.read_text()
    path.write_text(MISTAKES[mistake] + before)
    await gateway.until_metric("config_valid", 0)
    assert await status_of(gateway, "red") == 200
    REVOCATIONS[how](path)
    await until_status(gateway, "red", 401)
    assert await status_of(gateway, "blue") == 200
    assert (await gateway.admin("/status", headers=sent_by("admin"))).status == 200


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_text("")])
async def test_a_lost_config_file_revokes_nothing_but_a_lost_key_file_still_does(rig, path, lose):
    gateway = await rig.gateway_from(path)
    lose(path)
    REVOCATIONS["file deleted"](path)
    await until_status(gateway, "red", 401)
    assert await status_of(gateway, "blue") == 200


@pytest.mark.parametrize("tenants", [{}, {"red": {"keys": []}}], ids=["no tenant", "no key"])
async def test_revoking_the_last_keys_opens_nothing(rig, tmp_path, tenants):
    settings = {"workers": [(await rig.stub()).url], **tenancy(tmp_path, red={})}
    settings["admin_key"] = secret(tmp_path, "admin-key")
    running = await rig.gateway_from(publish(tmp_path, "1", **settings))
    (tmp_path / "admin-key.secret").write_text("")
    path = publish(tmp_path, "2", **settings | {"tenants": tenants})
    await until_status(running, "red", 401)
    for gateway in (running, await rig.gateway_from(path)):
        for headers in ({}, {"x-api-key": ""}, sent_by("red"), sent_by("admin")):
            assert (await gateway.post(ask(), headers=headers)).status == 401
            assert (await gateway.admin("/status", headers=headers)).status == 401


async def test_without_tenants_clients_need_the_workers_key(rig, tmp_path, caplog):
    settings = {"workers": [(await rig.stub(key="worker-key")).url]}
    key = {"worker_key": secret(tmp_path, "worker-key")}
    gateway = await rig.gateway_from(publish(tmp_path, "1", **settings, **key))
    assert [await status_of(gateway, name) for name in ("", "wrong", "worker")] == [401, 401, 200]
    assert (await gateway.post(ask(), "/v1/budget")).status == 401
    publish(tmp_path, "2", **settings)
    await until(lambda: "removing worker_key needs a restart" in caplog.text)
    assert [await status_of(gateway, name) for name in ("", "worker")] == [401, 401]
    publish(tmp_path, "3", **settings, **key, allow_anonymous=True)
    await until_status(gateway, "", 200)


async def from_sidecar(rig, gateway):
    return await rig.client(gateway.url, gateway.admin_url, local_addr=("127.0.0.6", 0))


async def test_without_an_admin_key_other_addresses_get_only_probes_and_metrics(rig, caplog):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    remote, cordon = await from_sidecar(rig, gateway), f"{gateway.admin_url}/workers/cordon"
    claimed = {"x-forwarded-for": "127.0.0.1"}
    refused = await remote.request("POST", cordon, json={"url": worker.url}, headers=claimed)
    assert refused.status == 403
    assert "set admin_key" in refused.error["message"]
    assert "admin_refused" in caplog.text
    assert (await remote.post(ask())).status == 200
    for route in ("/", "/status", "/status/view", "/requests/a", "/conversations/a"):
        assert (await remote.admin(route)).status == 403
    for route in ("/metrics", "/healthz", "/readyz"):
        assert (await remote.admin(route)).status == 200
    assert (await gateway.request("POST", cordon, json={"url": worker.url})).status == 200


@pytest.mark.parametrize(
    ("host", "status"), [("localhost:9000", 200), ("[::1]:8081", 200), ("site.example", 403)]
)
async def test_without_an_admin_key_only_a_local_name_reaches_the_status(rig, host, status):
    gateway = await rig.gateway(await rig.stub())
    assert (await gateway.admin("/status", headers={"host": host})).status == status


async def test_the_admin_key_opens_the_admin_port_to_any_address(rig, tmp_path):
    gateway = await rig.gateway(await rig.stub(), admin_key=secret(tmp_path, "admin-key"))
    remote = await from_sidecar(rig, gateway)
    assert (await remote.admin("/")).status == 200
    assert (await remote.admin("/status")).status == 401
    assert (await remote.admin("/status", headers=sent_by("admin"))).status == 200
