"""Replicas on a real Valkey act as one gateway, and outlast the store and each other."""

import asyncio
import time
from array import array
from itertools import chain, cycle

import msgspec
import pytest
from aiohttp import web
from playwright.async_api import expect

from gateway.sharing.messages import (
    VERSION,
    Answer,
    Batch,
    Cordons,
    MapEntry,
    Question,
    Slots,
    Spent,
)
from gateway.tenants.admission import SlotReport, Waiting
from tests.gateway.diagnostics.traffic import scripts, with_clock
from tests.gateway.routing.test_trim_on_miss import HEADER, ON, cached, in_turn
from tests.real.browser import check_layouts
from tests.real.replicas import Store, acquainted, processes, serve_through_faults
from tests.support.rig import Rig, ask, until
from tests.support.stub_worker import answer, event, hang, open_stream
from tests.support.tenants import sent_by, tenancy

CHANNEL = "warmgate:replicas:0"


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as server:
        yield server


async def replicas(rig, store, *workers, count=2, **settings):
    settings["shared_state"] = store.settings
    clients = [await rig.gateway(*workers, **settings) for _ in range(count)]
    await acquainted(*clients)
    return clients


async def in_turns(clients, bodies, headers=None):
    """Send each request through the next replica, once the others have heard of the last."""
    replies = []
    for client, body in zip(cycle(clients), bodies):
        replies.append(reply := await client.post(body, headers=headers))
        assert reply.status == 200, reply.raw
        await client.status()  # its question follows its changes
    return replies


async def worker_row(client, url):
    return next(row for row in (await client.status())["workers"] if row["url"] == url)


async def cordon(client, url, verb="cordon"):
    reply = await client.request("POST", f"{client.admin_url}/workers/{verb}", json={"url": url})
    return reply.json


async def announce(raw, version, messages):
    """Act as a replica that sends the same messages in every batch."""
    content = msgspec.Raw(msgspec.msgpack.encode(messages))
    for number in range(10_000):
        raw.publish(CHANNEL, msgspec.msgpack.encode(Batch(version, "id", "newer", number, content)))
        await asyncio.sleep(0.1)


async def test_conversations_with_one_session_id_keep_their_workers(rig, store):
    clients = await replicas(rig, store, *await rig.simulated(4))
    agents = scripts(5, turns=5)
    bodies = chain.from_iterable(zip(*agents, strict=False))
    replies = await in_turns(clients, bodies, {"x-session-id": "one"})
    for agent in range(5):
        assert len({reply.headers["x-warmgate-worker"] for reply in replies[agent::5]}) == 1


async def test_a_deep_cut_is_continued_by_another_replica(rig, store):
    workers = await rig.simulated(1, cache_tokens=16_384)
    replies = await in_turns(await replicas(rig, store, *workers, context_budget=ON), in_turn(3))
    turns = zip(replies, replies[3:], strict=False)  # each pair went through both replicas
    continued = [(a, b) for a, b in turns if a.headers.get(HEADER, 0) == b.headers.get(HEADER)]
    assert any(2 * cached(b) > a.json["usage"]["prompt_tokens"] for a, b in continued)


async def test_slots_are_counted_together_and_go_to_the_tenant_with_fewest(rig, store, tmp_path):
    worker, gate = await rig.stub(), asyncio.Semaphore(0)

    async def gated(request):
        await gate.acquire()
        return await answer(request)

    async def queued(count):
        async def is_so():
            return (await one.status())["models"]["stub"]["queued_requests"] == count

        await until(is_so)
        await other.status()

    worker.reply = gated
    settings = tenancy(tmp_path, flood={}, light={}) | {"limits": {"max_requests_per_worker": 4}}
    one, other = await replicas(rig, store, worker, **settings)
    async with asyncio.TaskGroup() as tasks:
        sent = [tasks.create_task(one.post(ask(), headers=sent_by("flood"))) for _ in range(8)]
        await queued(4)
        sent.append(tasks.create_task(other.post(ask("Light"), headers=sent_by("light"))))
        await queued(5)
        await until(lambda: worker.open_requests == 4)
        gate.release()
        await until(lambda: len(worker.received) > 4)
        assert b"Light" in worker.received[4].raw
        for _ in sent:
            gate.release()
    assert {task.result().status for task in sent} == {200}


async def test_a_cordon_holds_everywhere_and_outlives_the_replicas_or_the_store(rig, store):
    kept, cordoned = await rig.stub(), await rig.stub()
    async with Rig(rig.tokenizers) as first:
        one, other = await replicas(first, store, kept, cordoned)
        store.kill()
        assert (await cordon(one, cordoned.url))["shared"] is False
        store.start()
        await other.until_metric("worker_cordoned", 1)
        assert (await cordon(one, kept.url))["shared"] is True
        await other.until_metric("worker_cordoned", 2)
        await cordon(other, kept.url, "uncordon")
    (fresh,) = await replicas(rig, store, kept, cordoned, count=1)
    await in_turns([fresh], [ask(f"Question {number}") for number in range(12)])
    assert (len(kept.received), len(cordoned.received)) == (12, 0)


async def test_any_replica_finds_an_open_request_by_any_of_its_ids(rig, store):
    async def begin(request):
        stream = await open_stream(request)
        choice = {"index": 0, "delta": {"content": "So"}}
        await stream.write(event({"id": "chatcmpl-77", "choices": [choice]}))
        await hang(request)

    worker = await rig.stub()
    worker.reply = begin
    one, other = await replicas(rig, store, worker)
    headers = {"x-request-id": "mine", "x-session-id": "talk"}
    async with one.open(ask(stream=True), headers=headers):
        for wanted in ("mine", "chatcmpl-77"):
            found = (await other.admin(f"/requests/{wanted}")).json
            assert (found["request_id"], found["status"]) == ("mine", None)
            assert found["worker"] == worker.url
        assert b"still open" in (await other.admin("/status/view?find=mine")).raw
        assert (await other.admin("/conversations/talk")).json["requests"] == 1
        assert (await cordon(other, worker.url))["in_flight"] == 1
        assert [await c.metric("worker_in_flight") for c in (one, other)] == [1, 0]
    await one.until_metric("requests_total", 1)
    assert (await other.admin("/requests/chatcmpl-77")).json["status"] == 499


async def test_the_store_sees_no_prompt_token_or_key(rig, store, tmp_path):
    text = "The launch code of the Zanzibar project is marmalade. " * 40
    settings = tenancy(tmp_path, red={"tokens_per_minute": 10**6})
    clients = await replicas(rig, store, *await rig.simulated(1), **settings)
    with store.client() as client, client.pubsub() as subscription:
        subscription.psubscribe("*")
        assert subscription.get_message(timeout=20)
        (reply,) = await in_turns(clients, [ask(text)], sent_by("red"))
        assert (await clients[1].admin(f"/requests/{reply.json['id']}")).status == 200
        seen = b"".join(m["data"] for m in iter(subscription.get_message, None))
    assert b"Booked" in seen and b"Diagnosed" in seen and reply.json["id"].encode() in seen
    ids = list((await rig.tokenizer()).encode(text))[4:8]
    packed = array("I", ids).tobytes(), msgspec.msgpack.encode(ids)[1:]
    for secret in (b"Zanzibar", b"marmalade", b"red-key", b"pepper", *packed):
        assert secret not in seen


@pytest.mark.parametrize(
    ("version", "messages"),
    [
        (VERSION + 1, "new"),
        (VERSION, [["NewMessage"]]),
        (VERSION, [Spent({"red": float("inf")})]),
        (VERSION, [Slots({"stub": SlotReport({}, [Waiting("'red'", 0, 10_000, 0)])})]),
    ],
)
async def test_a_replica_that_cannot_be_read_gets_its_share_and_no_more(
    rig, store, tmp_path, version, messages
):
    worker = await rig.stub()
    settings = tenancy(tmp_path, red={"tokens_per_minute": 840})  # twenty of the stub's replies
    (client,) = await replicas(rig, store, worker, count=1, **settings)

    with store.client() as raw:
        raw.publish(CHANNEL, b"not a batch")
        announcing = asyncio.create_task(announce(raw, version, messages))
        await client.until_metric("replicas", 2)
        started_at = time.monotonic()
        while (await client.post(ask(), headers=sent_by("red"))).status == 200:
            pass
        assert 10 <= len(worker.received) <= 12 + (time.monotonic() - started_at) / 6
        assert "Replica newer" in str((await client.status())["health"]["problems"])
        announcing.cancel()
    await client.until_metric("replicas", 1)


async def test_a_newer_releases_maps_questions_and_answers_disturb_nothing(rig, store, caplog):
    worker = await rig.stub()
    (client,) = await replicas(rig, store, worker, count=1)
    messages = [
        MapEntry("new_map", 1, 1),
        Question(0, "new_topic", []),
        Cordons({worker.url: (time.time(), True)}),
    ]

    async def answer_in_another_form(raw, inbox):
        while True:
            for number in range(100):
                raw.publish(inbox, msgspec.msgpack.encode(Answer("id", number, msgspec.Raw(b"\1"))))
            await asyncio.sleep(0.1)

    async def is_cordoned():
        return (await worker_row(client, worker.url))["cordoned"]

    with store.client() as raw:
        (inbox,) = raw.pubsub_channels(f"{CHANNEL}:*")
        newer = asyncio.gather(announce(raw, VERSION, messages), answer_in_another_form(raw, inbox))
        await until(is_cordoned)
        assert "Replica newer" in str((await client.status())["health"]["problems"])
        newer.cancel()
        await asyncio.gather(newer, return_exceptions=True)
    assert "internal_error" not in caplog.text


async def test_another_database_is_another_service(rig, store):
    worker = await rig.stub()
    apart = await rig.gateway(worker, shared_state={"url": f"{store.settings['url']}/1"})
    await replicas(rig, store, worker)
    assert await apart.metric("replicas") == 1


async def test_one_page_shows_the_service_and_another_replicas_request(rig, store, page):
    one, other = await replicas(rig, store, *await rig.simulated(3, window=4096))
    replies = await in_turns([one, other], chain(*scripts(2, turns=10)))
    stamped = list(with_clock(scripts(turns=9, seed=1)[0], [0] * 8 + [1]))
    replies += await in_turns([one], stamped[:8], {"x-session-id": "talk"})
    replies += await in_turns([other], stamped[8:], {"x-session-id": "talk"})
    rate = sum(map(cached, replies)) / sum(r.json["usage"]["prompt_tokens"] for r in replies)
    assert await one.metric("requests_total") + await other.metric("requests_total") == len(replies)

    await page.goto(one.admin_url)
    await expect(page.locator(".headline small").first).to_contain_text(f"{round(rate, 4):.1%}")
    await expect(page.locator("#replicas tbody tr")).to_have_count(2)
    await expect(page.locator("#traffic")).to_contain_text(f"last {len(replies)} requests")
    await check_layouts(page, "replicas")
    await page.get_by_role("searchbox").fill(replies[-1].json["id"])
    await page.keyboard.press("Enter")
    await expect(page.locator(".miss")).to_contain_text("line 2 of the system prompt")
    await expect(page.locator(".turns li")).to_have_count(9)
    await check_layouts(page, "replicas-request")

    store.freeze()
    await page.goto(f"{one.admin_url}/#")
    await expect(page.locator("#health")).to_contain_text("keeps to 1/2 of each limit")
    await check_layouts(page, "replicas-frozen")
    store.thaw()
    await expect(page.get_by_role("status")).to_have_text("Healthy")


async def test_four_processes_keep_a_limit_and_serve_through_faults(rig, store, tmp_path):
    limit, worker = 8400, await rig.stub()
    limited = {name: {"tokens_per_minute": limit} for name in ("one", "all", "frozen", "after")}
    settings = tenancy(tmp_path, free={}, **limited) | {"shared_state": store.settings}
    gateways, clients = await processes(rig, 4, tmp_path / "warmgate.yaml", [worker], **settings)
    await acquainted(*clients)

    async def share_of_limit(tenant, used):
        """Ask for more than the limit. A bucket starts with a minute's tokens."""
        started_at, tokens = time.monotonic(), 0

        async def send(client):
            nonlocal tokens
            refusals = 0
            while refusals < 40:
                reply = await client.post(ask(), headers=sent_by(tenant))
                assert reply.status in (200, 429)
                refusals += reply.status == 429
                tokens += 42 * (reply.status == 200)
                await asyncio.sleep(0.03)

        await asyncio.gather(*map(send, used))
        return tokens / (limit * (1 + (time.monotonic() - started_at) / 60))

    shares = {"one": await share_of_limit("one", clients[:1] * 4)}
    shares["all"] = await share_of_limit("all", clients)
    store.freeze()
    shares["frozen"] = await share_of_limit("frozen", clients)
    await clients[0].until_metric("shared_state_down", 1)
    store.thaw()
    await acquainted(*clients)
    shares["after"] = await share_of_limit("after", clients)
    print(shares)
    assert all(0.9 < shares[name] < 1.1 for name in ("one", "all", "after")), shares
    assert 0.75 < shares["frozen"] < 1.25, shares

    async def hang_for_the_last(request):
        return await (hang if b"Wait" in await request.read() else answer)(request)

    worker.reply = hang_for_the_last
    lost = asyncio.create_task(clients[-1].post(ask("Wait"), headers=sent_by("free")))
    results = await serve_through_faults(store, gateways, clients, 2, sent_by("free"))
    assert [{status for status, _ in sent} for sent in results.values()] == [{200}] * 6
    await asyncio.gather(lost, return_exceptions=True)
    await acquainted(*clients[:-1])
    assert (await worker_row(clients[0], worker.url))["in_flight"] == 0


async def test_a_dead_replica_leaves_no_slot_behind(rig, store, tmp_path):
    async def first_hangs(request):
        return await hang(request) if len(worker.received) == 1 else web.json_response({})

    worker = await rig.stub()
    worker.reply = first_hangs
    settings = {"shared_state": store.settings, "limits": {"max_requests_per_worker": 1}}
    (doomed,), (client,) = await processes(rig, 1, tmp_path / "warmgate.yaml", [worker], **settings)
    survivor = await rig.gateway(worker, **settings)
    await acquainted(client, survivor)
    lost = asyncio.create_task(client.post(ask()))
    await until(lambda: worker.open_requests)
    await client.status()
    waiting = asyncio.create_task(survivor.post(ask()))
    await survivor.until_metric("queued_requests", 1)
    doomed.process.kill()
    assert (await waiting).status == 200
    await asyncio.gather(lost, return_exceptions=True)
