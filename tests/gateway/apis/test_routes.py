"""Stored responses, routes without a budget, and tenants on all of them."""

import asyncio
import secrets

import pytest
from aiohttp import web

from gateway.pipeline import stored
from tests.gateway.apis.forms import MESSAGES, RESPONSES, quiet
from tests.support.rig import ask, until
from tests.support.stub_worker import drop, hang, open_stream, refuse

BY_LOAD = ("/v1/embeddings", "/v1/rerank", "/v2/rerank", "/rerank", "/v1/score", "/score")
ANN, BOB = ({"authorization": f"Bearer {name}-secret"} for name in ("ann", "bob"))


@pytest.fixture
def tenants(monkeypatch):
    for name in ("ann", "bob", "salt"):
        monkeypatch.setenv(name, f"{name}-secret")
    keys = {name: {"keys": [{"env": name}]} for name in ("ann", "bob")}
    return {"tenants": keys, "salt_secret": {"env": "salt"}}


async def storing(rig, input_tokens=31, **options):
    """A worker that stores its responses as vLLM does."""
    worker, kept = await rig.stub(**options), {}

    async def reply(request):
        body = await request.json() if request.path == RESPONSES else {}
        named = body.get("previous_response_id") if body else request.path.split("/")[3]
        if named and named not in kept:
            return await refuse(404)(request)
        if not body:
            return web.json_response({**kept[named], "asked": request.path_qs})
        new = body.get("request_id", f"resp_{secrets.token_hex(8)}")
        kept[new] = {"id": new, "output": [], "usage": {"input_tokens": input_tokens}}
        return web.json_response(kept[new])

    worker.reply = reply
    return worker


def after(reply, **fields):
    return {"input": "Go on.", "previous_response_id": reply.json["id"], **fields}


async def test_a_chain_stays_with_the_worker_that_holds_it(rig):
    workers = [await storing(rig) for _ in range(4)]
    gateway = await rig.gateway(*workers, routing={"policy": "round_robin"})
    reply = first = await gateway.post({"input": "Hello"}, RESPONSES)
    for _ in range(4):
        reply = await gateway.post(after(reply), RESPONSES)
        assert (reply.status, reply.headers["x-warmgate-estimated"]) == (200, "true")
    assert [w.url for w in workers if w.received] == [first.headers["x-warmgate-worker"]]


async def test_another_replica_finds_the_holder_for_its_tenant_only(rig, tenants):
    workers = [await storing(rig) for _ in range(3)]
    first, second = [await rig.gateway(*workers, **tenants) for _ in range(2)]
    made = await first.post({"input": "Hello", "request_id": "resp_mine"}, RESPONSES, ANN)
    path = f"{RESPONSES}/{made.json['id']}"
    assert made.json["id"] != "resp_mine"
    for gateway in (first, second):
        for headers, status in [({}, 401), (BOB, 404), (ANN, 200), (BOB, 404)]:
            replies = [
                await gateway.post(after(made), RESPONSES, headers),
                await gateway.post(b"", f"{path}/cancel", headers),
                await gateway.request("GET", gateway.url + path, headers=headers),
            ]
            assert [reply.status for reply in replies] == [status] * 3
    asked = await second.request("GET", f"{second.url}{path}?starting_after=3", headers=ANN)
    assert asked.json["asked"] == f"{path}?starting_after=3"


async def test_a_stored_stream_is_relayed(rig):
    worker, events = await storing(rig), b'data: {"type": "response.completed"}\n\n'
    gateway, store = await rig.gateway(worker), worker.reply

    async def reply(request):
        if not request.query:
            return await store(request)
        return web.Response(body=events, content_type="text/event-stream")

    worker.reply = reply
    made = await gateway.post({"input": "Hello"}, RESPONSES)
    stream = await gateway.request("GET", f"{gateway.url}{RESPONSES}/{made.json['id']}?stream=true")
    assert (stream.headers["content-type"], stream.raw) == ("text/event-stream", events)


@pytest.mark.parametrize("breaks", [True, False])
async def test_a_stored_stream_that_stops_inside_an_event_ends_in_a_whole_error(rig, breaks):
    worker, seen = await storing(rig), asyncio.Event()
    gateway, store = await rig.gateway(worker), worker.reply
    created = b'data: {"type": "response.created"}\n\n'

    async def reply(request):
        if not request.query:
            return await store(request)
        stream = await open_stream(request)
        await stream.write(created + b'data: {"type": "response.out')
        await seen.wait()
        return await drop(request) if breaks else stream

    worker.reply = reply
    made = await gateway.post({"input": "Hello"}, RESPONSES)
    async with gateway.http.get(f"{gateway.url}{RESPONSES}/{made.json['id']}?stream=true") as got:
        assert await got.content.readexactly(len(created)) == created
        seen.set()
        assert (await got.read()).startswith(b'event: error\ndata: {"type":"error"')


async def test_the_map_is_bounded_and_a_forgotten_response_is_found_again(rig, monkeypatch):
    monkeypatch.setattr(stored, "MAX_REMEMBERED", 2)
    workers = [await storing(rig) for _ in range(2)]
    gateway = await rig.gateway(*workers)
    replies = [await gateway.post({"input": "Hello"}, RESPONSES) for _ in range(3)]
    for reply, asked in [(replies[2], 1), (replies[0], 2)]:
        assert (await gateway.post(after(reply), RESPONSES)).status == 200
        paths = [request.path for worker in workers for request in worker.received]
        assert paths.count(f"{RESPONSES}/{reply.json['id']}") == asked


async def test_the_clients_key_reaches_the_workers_that_are_asked(rig):
    worker = await storing(rig)
    made = await (await rig.gateway(worker)).post({"input": "Hello"}, RESPONSES)
    await (await rig.gateway(worker)).post(after(made), RESPONSES, {"x-api-key": "k"})
    assert [request.headers["authorization"] for request in worker.received[1:]] == ["Bearer k"] * 2


async def test_a_response_that_no_live_worker_holds_says_so(rig):
    workers = [await storing(rig) for _ in range(2)]
    gateway = await rig.gateway(*workers)
    for unknown in ("resp_0", "", "../../sleep", "a?b", "x" * 500):
        reply = await gateway.post({"input": "Hi", "previous_response_id": unknown}, RESPONSES)
        assert (reply.status, reply.error["code"]) == (404, "response_not_found")
    assert {r.path for worker in workers for r in worker.received} == {f"{RESPONSES}/resp_0"}

    made = await gateway.post({"input": "Hello"}, RESPONSES)
    (holder,) = [w for w in workers if w.url == made.headers["x-warmgate-worker"]]
    holder.health = 503

    async def refused():
        return (await gateway.post(after(made), RESPONSES)).status == 503

    await until(refused)


async def test_stored_history_counts_against_the_budget(rig):
    worker = await storing(rig, input_tokens=1700)
    gateway = await rig.gateway(worker)
    made = await gateway.post({"input": " word" * 1671}, RESPONSES)
    assert (await gateway.post(after(made), RESPONSES)).status == 200
    long = after(made, input=" word" * 200)
    assert (await gateway.post(long, RESPONSES)).error["code"] == "context_length_exceeded"
    assert (await gateway.post({**long, "max_output_tokens": 20}, RESPONSES)).status == 200
    assert (await gateway.post(long, RESPONSES, {"x-warmgate-mode": "off"})).status == 200


async def test_pooling_routes_are_forwarded_untouched_and_counted_as_bypasses(rig):
    worker = await rig.stub(root="/no/tokenizer/here")
    worker.reply = quiet
    gateway = await rig.gateway(worker, wait=False)

    async def listed():
        return (await gateway.request("GET", f"{gateway.url}/v1/models")).json["data"]

    await until(listed)
    raw = b'{"input":  "' + b"word " * 9000 + b'"}'
    for path in BY_LOAD:
        reply = await gateway.post(raw, path)
        assert (reply.status, worker.received[-1].path, worker.received[-1].raw) == (200, path, raw)
        assert "x-warmgate-prompt-tokens" not in reply.headers
        await gateway.until_metric("bypassed_requests_total", 1, model="stub", route=path)
    for fields in ({"chat_template": "x"}, {"chat_template_kwargs": {"chat_template": "x"}}):
        assert (await gateway.post({**ask(), **fields}, "/tokenize")).status == 400


async def test_equal_embeddings_spread_over_the_workers(rig):
    workers = [await rig.stub() for _ in range(3)]
    for worker in workers:
        worker.reply = hang
    gateway = await rig.gateway(*workers)
    posts = [asyncio.create_task(gateway.post({"input": "a"}, BY_LOAD[0])) for _ in range(6)]
    await until(lambda: sum(worker.open_requests for worker in workers) == 6)
    assert [worker.open_requests for worker in workers] == [2, 2, 2]
    for post in posts:
        post.cancel()


@pytest.mark.parametrize("path", [MESSAGES, RESPONSES, *BY_LOAD[:2]])
async def test_no_route_escapes_the_tenants_salt(rig, tenants, path):
    worker = await rig.stub()
    worker.reply = quiet
    gateway, body = await rig.gateway(worker, **tenants), {**ask(), "input": "Hello"}
    assert (await gateway.post(body, path)).status == 401
    await gateway.post(body, path, ANN)
    anns = worker.received[0].body["cache_salt"]
    for headers, fields in [(ANN, {}), (BOB, {}), (BOB, {"cache_salt": anns})]:
        await gateway.post(body | fields, path, headers)
    salts = [request.body["cache_salt"] for request in worker.received[1:]]
    assert [salt == anns for salt in salts] == [True, False, False]
