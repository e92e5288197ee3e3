"""Edits of the config, and of the files that it names, while the gateway runs."""

import asyncio
import json
import ssl

import aiohttp
import pytest
import trustme

from gateway.base.errors import UsageError
from tests.support.rig import ask, until
from tests.support.stub_worker import answer
from tests.support.tenants import sent_by, tenancy


def publish(folder, version, **settings):
    """The way that the kubelet updates a mounted ConfigMap."""
    (folder / version).mkdir()
    (folder / version / "warmgate.yaml").write_text(json.dumps(settings))
    (folder / "..next").symlink_to(version)
    (folder / "..next").rename(folder / "..data")
    path = folder / "warmgate.yaml"
    if not path.is_symlink():
        path.symlink_to("..data/warmgate.yaml")
    return path


async def until_budget(gateway, tokens):
    async def reached():
        return (await gateway.post(ask(), "/v1/budget")).json.get("budget") == tokens

    await until(reached)


async def test_a_swap_changes_budget_and_workers_and_open_requests_go_on(rig, tmp_path):
    old, new, go_on = await rig.stub(), await rig.stub(), asyncio.Event()

    async def slow(request):
        await go_on.wait()
        return await answer(request)

    old.reply = slow
    gateway = await rig.gateway_from(publish(tmp_path, "1", workers=[old.url]))
    running = asyncio.create_task(gateway.post(ask()))
    await until(lambda: old.received)
    publish(tmp_path, "2", workers=[new.url], context_budget={"reserve_output": 48})
    await until_budget(gateway, 2000)
    await gateway.until_metric("worker_healthy", 1, worker=new.url)
    assert (await gateway.post(ask())).headers["x-warmgate-worker"] == new.url
    assert not [s for s in await gateway.samples() if s.labels.get("worker") == old.url]
    go_on.set()
    assert (await running).headers["x-warmgate-worker"] == old.url


async def test_a_bad_edit_keeps_the_old_config_and_says_why(rig, tmp_path, caplog):
    workers = [(await rig.stub()).url]
    gateway = await rig.gateway_from(publish(tmp_path, "good", workers=workers))
    edits = {
        "context_budget.reserve: no such setting": {"context_budget": {"reserve": 1}},
        "leaves no room": {"context_budget": {"reserve_output": 4000}},
        "need a restart": {"host": "localhost"},
        "no-such-folder": {"tokenizer": str(tmp_path / "no-such-folder")},
    }
    for number, (cause, edit) in enumerate(edits.items()):
        publish(tmp_path, str(number), workers=[], aliases={"new": "stub"}, **edit)
        await until(lambda cause=cause: cause in caplog.text)
        assert await gateway.metric("config_valid") == 0
        assert (await gateway.post(ask())).status == 200
        assert (await gateway.post(ask(model="new"))).status == 404
    publish(tmp_path, "mended", workers=workers, context_budget={"reserve_output": 48})
    await until_budget(gateway, 2000)
    assert await gateway.metric("config_valid") == 1


async def test_reloading_outlasts_a_file_that_cannot_be_reached(rig, tmp_path, caplog):
    settings = {"workers": [(await rig.stub()).url], **tenancy(tmp_path, red={})}
    gateway = await rig.gateway_from(publish(tmp_path, "1", **settings))
    key = tmp_path / "red-key.secret"
    # This fails a look-up as a folder without permission does, and for root too.
    (tmp_path / "link").symlink_to("x" * 300)
    (tmp_path / "link").rename(key)
    await until(lambda: str(key) in caplog.text)
    key.unlink()
    key.write_text("new-key")

    async def accepted():
        return (await gateway.post(ask(), headers=sent_by("new"))).status == 200

    await until(accepted)


async def test_a_rotated_key_takes_over_and_the_cache_stays_warm(rig, tmp_path):
    settings = tenancy(tmp_path, red={})
    path = publish(tmp_path, "1", workers=await rig.simulated(1), **settings)
    gateway, request = await rig.gateway_from(path), ask("Many words. " * 200, max_tokens=1)
    await gateway.post(request, headers=sent_by("red"))
    (tmp_path / "red-key.secret").write_bytes(b"\xef\xbb\xbfnew-key\r\n")

    async def accepted():
        return (await gateway.post(request, headers=sent_by("new"))).status == 200

    await until(accepted)
    assert (await gateway.post(request, headers=sent_by("red"))).status == 401
    assert await gateway.metric("predicted_cached_tokens_total") > 400


def context(purpose, trusted, issuer):
    made = ssl.create_default_context(purpose)
    made.verify_mode = ssl.CERT_REQUIRED
    trusted.configure_trust(made)
    if issuer:
        issuer.issue_cert("127.0.0.1").configure_cert(made)
    return made


async def test_both_sides_prove_who_they_are_and_a_renewed_certificate_is_served(rig, tmp_path):
    first, second = trustme.CA(), trustme.CA()
    ca, own = tmp_path / "ca.pem", tmp_path / "own.pem"
    first.cert_pem.write_to_path(ca)
    first.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    worker = await rig.stub(tls=context(ssl.Purpose.CLIENT_AUTH, first, first))
    tls = {"certificate": str(own), "client_ca": str(ca)}
    worker_tls = {"certificate": str(own), "ca": str(ca)}
    path = publish(tmp_path, "1", workers=[worker.url], tls=tls, worker_tls=worker_tls)
    gateway = await rig.gateway_from(path, ssl=context(ssl.Purpose.SERVER_AUTH, first, first))
    assert (await gateway.post(ask())).status == 200

    async def connects(trusted, issuer):
        chosen = context(ssl.Purpose.SERVER_AUTH, trusted, issuer)
        try:
            return await gateway.request("GET", f"{gateway.url}/v1/models", ssl=chosen)
        except aiohttp.ClientError:
            return None

    assert not await connects(first, None)
    assert not await connects(second, first)
    second.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    await until(lambda: connects(second, first))


async def test_a_worker_with_an_unknown_certificate_gets_no_requests(rig):
    unknown = trustme.CA()
    worker = await rig.stub(tls=context(ssl.Purpose.CLIENT_AUTH, unknown, unknown))
    gateway = await rig.gateway(worker, wait=False)

    async def refused():
        return (await gateway.status())["workers"][0]["problem"] == "the TLS handshake failed"

    await until(refused)
    assert (await gateway.post(ask())).status == 503


async def test_a_file_that_holds_no_certificate_is_named_at_the_start(rig, tmp_path):
    (tmp_path / "own.pem").write_text("not a certificate")
    with pytest.raises(UsageError, match="tls: cannot load"):
        await rig.gateway(tls={"certificate": tmp_path / "own.pem"})


async def test_asking_clients_for_certificates_needs_a_restart(rig, tmp_path, caplog):
    authority, own = trustme.CA(), tmp_path / "own.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    tls = {"certificate": str(own)}
    await rig.gateway_from(publish(tmp_path, "1", tls=tls))
    publish(tmp_path, "2", tls=tls | {"client_ca": str(own)})
    await until(lambda: "client_ca on or off need a restart" in caplog.text)


async def test_an_edit_applies_while_a_recording_grows(rig, tmp_path):
    recording = {"path": str(tmp_path / "traffic.jsonl"), "sample": 1}
    settings = {"workers": [(await rig.stub()).url], "recording": recording}
    gateway = await rig.gateway_from(publish(tmp_path, "1", **settings))
    publish(tmp_path, "2", aliases={"new": "stub"}, **settings)

    async def applied():
        await gateway.post(ask())
        return (await gateway.post(ask(model="new"))).status == 200

    await until(applied)


async def test_a_model_that_cannot_be_served_blocks_no_edit(rig, tmp_path):
    large, small = await rig.stub(), await rig.stub(model="small", window=40)
    budget = {"context_budget": {"reserve_output": 48}}
    gateway = await rig.gateway_from(publish(tmp_path, "1", workers=[large.url], **budget))
    publish(tmp_path, "2", workers=[large.url, small.url], **budget)
    await gateway.until_metric("worker_healthy", 2)
    publish(tmp_path, "3", workers=[large.url], context_budget={"reserve_output": 148})
    await until_budget(gateway, 1900)


async def test_an_edit_of_the_template_applies_unless_it_is_broken(rig, tmp_path, caplog):
    (template := tmp_path / "chat.jinja").write_text("a")
    path = publish(tmp_path, "1", workers=[(await rig.stub()).url], chat_template=str(template))
    gateway = await rig.gateway_from(path)

    async def counts(tokens):
        return (await gateway.post(ask(), "/v1/budget")).json["prompt_tokens"] == tokens

    template.write_text("{% if %}")
    await until(lambda: "line 1 of its chat template" in caplog.text)
    assert await counts(1)
    template.write_text("a a a")
    await until(lambda: counts(3), seconds=60)


async def test_a_cordon_outlasts_a_workers_absence(rig, tmp_path):
    urls = [(await rig.stub()).url, (await rig.stub()).url]
    gateway = await rig.gateway_from(publish(tmp_path, "1", workers=urls))
    await gateway.request("POST", f"{gateway.admin_url}/workers/cordon", json={"url": urls[1]})
    for listed in (1, 2):
        publish(tmp_path, f"with {listed}", workers=urls[:listed])
        await gateway.until_metric("worker_healthy", listed)
    assert await gateway.metric("worker_cordoned", worker=urls[1]) == 1
