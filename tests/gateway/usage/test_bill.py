"""Usage agrees with the log and the metrics, lasts, and can be read."""

import asyncio
import csv
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from gateway.base.log import JsonFormatter
from gateway.request.charge import Charge
from gateway.usage.report import open_store
from gateway.usage.store import Batch, Row
from tests.gateway.summaries.talk import SETTINGS, SUMMARY_TURN, Summariser, talk
from tests.gateway.usage import stores
from tests.support.rig import CHAT, Rig, ask, until
from tests.support.stub_worker import answer, delta, hang, open_stream, refuse
from tests.support.tenants import secret, sent_by, tenancy

PRICES = {"input": 2_000_000, "cached_input": 500_000, "output": 10_000_000}
COST = 24 * 2 + 16 * 0.5 + 2 * 10
RED = sent_by("red")


async def rows(gateway, **days):
    return (await gateway.admin("/usage", params=days)).json["rows"]


def logged(caplog, event):
    return [json.loads(JsonFormatter().format(r)) for r in caplog.records if r.msg == event]


def command(*flags):
    arguments = [sys.executable, "-m", "gateway", "usage", *flags]
    return subprocess.run(arguments, capture_output=True, text=True, check=False)


def test_a_repeated_batch_counts_once():
    stores.assert_a_repeated_batch_counts_once(open_store(None))


def test_any_range_is_the_sum_of_its_days():
    stores.assert_any_range_is_the_sum_of_its_days(open_store(None))


async def test_the_usage_the_log_and_the_metrics_agree(rig, tmp_path, caplog):
    async def unfinished(request):
        stream = await open_stream(request)
        await stream.write(30 * delta("word"))
        await hang(request)

    worker = await rig.stub()
    keys = [{"name": "laptop", **secret(tmp_path, "red-key")}, secret(tmp_path, "other-key")]
    gateway = await rig.gateway(worker, prices=PRICES, **tenancy(tmp_path, red={"keys": keys}))
    await gateway.post(ask(), headers={**RED, "x-request-id": "first"})
    await gateway.post({"input": "Some text"}, "/v1/embeddings", RED)
    await gateway.post(ask(), "/v1/budget", RED)
    worker.reply = refuse(400)
    await gateway.post(ask(), headers=RED)
    worker.reply = unfinished
    async with gateway.open(ask(stream=True), CHAT, sent_by("other")) as stream:
        prompt_tokens = int(stream.headers["x-warmgate-prompt-tokens"])
        await stream.content.readany()
    await gateway.until_metric("requests_total", 1, status=499)

    left, served = found = await rows(gateway)
    told = Charge(2, 80, 32, 4, 0, 2 * COST, 32 * 1.5, 0)
    assert served == {"tenant": "red", "key": "laptop", "model": "stub", **told._asdict()}
    assert (left["key"], left["prompt_tokens"], left["output_tokens"]) == (None, prompt_tokens, 30)
    assert left["cost"] == 2 * prompt_tokens + 300
    lines = [line for line in logged(caplog, "request") if "charge" in line]
    assert [line.get("key") for line in lines] == ["laptop", "laptop", None]
    for field, metric, labels in (
        ("prompt_tokens", "tenant_tokens_total", {"kind": "prompt"}),
        ("output_tokens", "tenant_tokens_total", {"kind": "output"}),
        ("cost", "tenant_cost_total", {}),
        ("cost", "cost_total", {}),
    ):
        billed = sum(row[field] for row in found)
        assert sum(line["charge"][field] for line in lines) == billed
        assert await gateway.metric(metric, **labels) == billed
    assert (await gateway.admin("/requests/first")).json["key"] == "laptop"
    assert b"laptop" not in (await gateway.admin("/metrics")).raw


async def test_a_retried_request_is_charged_once(rig, tmp_path):
    async def fail_once(request):
        return await (refuse(503) if sum(len(w.received) for w in pair) == 1 else answer)(request)

    pair = [await rig.stub(), await rig.stub()]
    pair[0].reply = pair[1].reply = fail_once
    gateway = await rig.gateway(*pair, **tenancy(tmp_path, red={}))
    await gateway.post(ask(), headers=RED)
    assert await gateway.metric("failovers_total") == 1
    assert [(row["requests"], row["prompt_tokens"]) for row in await rows(gateway)] == [(1, 40)]


async def test_a_fallback_is_billed_as_the_model_that_served(rig, tmp_path):
    busy, spare = await rig.stub(model="big"), await rig.stub(model="small")
    busy.reply = refuse(429)
    models = {"big": {"fallback": ["small"]}, "small": {"prices": PRICES}}
    settings = tenancy(tmp_path, red={"tokens_per_month": 1000})
    gateway = await rig.gateway(busy, spare, models=models, **settings)
    assert (await gateway.post(ask(model="big"), headers=RED)).status == 200
    assert [(row["model"], row["cost"]) for row in await rows(gateway)] == [("small", COST)]
    listed = await gateway.request("GET", f"{gateway.url}/v1/models", headers=RED)
    assert (len(busy.received), listed.headers["x-ratelimit-remaining-tokens"]) == (1, "958")


async def test_summaries_and_cuts_are_on_the_bill(rig, tmp_path, caplog):
    worker = await rig.stub()
    Summariser(worker)
    gateway = await rig.gateway(worker, context_budget=SETTINGS, **tenancy(tmp_path, red={}))
    await gateway.post(talk(SUMMARY_TURN), headers=RED)
    await until(lambda: logged(caplog, "summary_written"))
    await gateway.post(talk(2 * SUMMARY_TURN), headers=RED)
    (row,), own = await rows(gateway), logged(caplog, "own_request")
    assert row["requests"] == 2
    assert own[0]["charge"]["output_tokens"] > 0
    assert row["output_tokens"] >= 4 + own[0]["charge"]["output_tokens"]
    sent, forwarded = [await gateway.metric(f"{k}_tokens_total") for k in ("original", "prompt")]
    assert row["saved_tokens"] == sent - forwarded > 0


async def test_usage_outlives_a_stop_at_the_prices_of_its_time(rig, tmp_path):
    worker, settings = await rig.stub(), tenancy(tmp_path, red={})
    async with Rig(rig.tokenizers) as first:
        await (await first.gateway(worker, prices=PRICES, **settings)).post(ask(), headers=RED)
    gateway = await rig.gateway(worker, prices={"output": 1_000_000}, **settings)
    await gateway.post(ask(), headers=RED)
    assert [(row["requests"], row["cost"]) for row in await rows(gateway)] == [(2, COST + 2)]
    assert await rows(gateway, **{"from": "2020-01-01", "to": "2020-12-31"}) == []
    for days in (
        {"from": "March"},
        {"from": "2021-01-02", "to": "2021-01-01"},
        {"to": "9999-12-31"},
    ):
        assert (await gateway.admin("/usage", params=days)).status == 400


async def test_a_disk_that_takes_nothing_stops_no_request(rig, tmp_path, state_folder):
    state_folder.write_text("This file is in the folder's place, which stops even root.")
    gateway = await rig.gateway(await rig.stub(), **tenancy(tmp_path, red={"tokens_per_day": 100}))
    statuses = [(await gateway.post(ask(), headers=RED)).status for _ in range(4)]
    assert statuses == [200, 200, 200, 429]
    assert (await gateway.admin("/usage")).error["code"] == "store_down"
    assert b"Usage is not being stored" in (await gateway.admin("/status/view")).raw
    assert (await gateway.status())["usage"]["tenants"]["red"]["requests"] == 3
    assert await gateway.metric("usage_store_up") == 0
    state_folder.unlink()
    assert [row["requests"] for row in await rows(gateway)] == [3]
    assert await gateway.metric("usage_store_up") == 1


async def test_usage_outlives_a_stop_while_the_store_is_down(rig, tmp_path, state_folder, caplog):
    worker, settings = await rig.stub(), tenancy(tmp_path, red={})
    (blocked := state_folder / "usage.sqlite").mkdir(parents=True)
    other = await rig.gateway(worker, **settings)
    async with Rig(rig.tokenizers) as first:
        gateway = await first.gateway(worker, **settings)
        for _ in range(3):
            await gateway.post(ask(), headers=RED)
            assert (await gateway.admin("/usage")).status == 503
    assert sum(line["requests"] for line in logged(caplog, "usage_unwritten")) == 3
    blocked.rmdir()
    assert [row["requests"] for row in await rows(other)] == [3]
    assert list(state_folder.glob("*/*")) == []


async def test_a_gateway_without_tenants_writes_nothing(rig, state_folder):
    gateway = await rig.gateway(await rig.stub())
    await gateway.post(ask())
    assert await rows(gateway) == []
    assert not state_folder.exists()


async def test_the_command_prints_a_table_csv_and_json():
    row, charge = Row("=1+1", "@laptop", "[b]m"), Charge(3, 12_000, 0, 5, 0, 1e-05)
    open_store(None).add(Batch("a", 1, [((stores.DAY, row), charge)]))
    forms = [(), ("--csv",), ("--json",), ("--from", "soon")]
    table, as_csv, as_json, bad = await asyncio.gather(
        *(asyncio.to_thread(command, "--to", "2026-03-31", *form) for form in forms)
    )
    assert all(text in table.stdout for text in ("=1+1", "[b]m", "12,000", "Total"))
    (line,) = csv.DictReader(as_csv.stdout.splitlines())
    assert (line["tenant"], line["key"], line["cost"]) == ("'=1+1", "'@laptop", "0.000010000")
    assert json.loads(as_json.stdout)["rows"] == [row._asdict() | charge._asdict()]
    assert (bad.returncode, "--from must be a day" in bad.stderr) == (2, True)


def test_the_first_format_is_read(state_folder):
    state_folder.mkdir()
    columns = (
        "period, tenant, key, model, requests, prompt_tokens, cached_tokens, output_tokens, "
        "saved_tokens, cost, cache_savings, cut_savings"
    )
    with closing(sqlite3.connect(state_folder / "usage.sqlite")) as database, database:
        database.execute(f"CREATE TABLE usage_v1 ({columns})")
        database.execute("INSERT INTO usage_v1 VALUES ('2026-03', 'red', '', 'm', 1,2,3,4,5,6,7,8)")
    assert open_store(None).read(["2026-03"]) == {("red", "", "m"): (1, 2, 3, 4, 5, 6, 7, 8)}


@pytest.mark.parametrize("names", [("red", "blue"), ("green", "grey")])
async def test_two_tenants_with_one_session_id_have_two_conversations(rig, tmp_path, names):
    settings = tenancy(tmp_path, red={}, blue={})
    gateway = await rig.gateway(await rig.stub(), tenant_header="x-team", **settings)
    for number, name in enumerate((names[0], *names)):
        headers = {"x-team": name, "x-session-id": "1", "x-request-id": f"r{number}"}
        await gateway.post(ask(), headers=headers)
    path = (await gateway.admin("/requests/r0")).json["conversation_path"]
    assert (await gateway.admin(f"/conversations/{path}")).json["requests"] == 2
    newest = (await gateway.admin("/conversations/1")).json
    assert (newest["requests"], newest["same_id"]) == (1, [path])


async def test_the_page_puts_a_small_tenant_that_is_refused_first(rig, tmp_path):
    busy = {f"busy{number}": {} for number in range(21)}
    settings = tenancy(tmp_path, **busy, small={"models": ["absent"]})
    gateway = await rig.gateway(await rig.stub(), **settings)
    for name in (*busy, *busy, "small"):
        await gateway.post(ask(model="stub"), headers=sent_by(name))
    table = (await gateway.admin("/status/view")).raw.decode().partition('id="tenants"')[2]
    assert table.partition('<th scope="row">')[2].startswith("small")
