"""The release's request and reply headers keep their names and their effects."""

from aiohttp import web

from tests.release.traffic import cache_metrics, chat, filler, say, tool_round
from tests.support.rig import ask
from tests.support.stub_worker import answer
from tests.support.tenants import secret, tenancy


async def test_a_reply_names_its_worker_and_its_counts(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    headers = (await gateway.post(chat(30) | {"max_tokens": 2000})).headers
    assert headers["x-warmgate-worker"] == worker.url
    tokens = int(headers["x-warmgate-prompt-tokens"])
    assert tokens < 2048 < int(headers["x-warmgate-original-tokens"])
    assert int(headers["x-warmgate-max-tokens"]) == 2048 - tokens
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert (await gateway.post(ask([picture]))).headers["x-warmgate-estimated"] == "true"


async def test_a_stream_tells_proxies_not_to_buffer_it(rig):
    gateway = await rig.gateway(await rig.stub())
    headers = (await gateway.post(ask(stream=True))).headers
    assert headers["content-type"].startswith("text/event-stream")
    assert (headers["cache-control"], headers["x-accel-buffering"]) == ("no-cache", "no")


async def test_ids_and_keys_reach_the_worker_and_its_own_headers_come_back(rig):
    async def busy(request):
        headers = {"retry-after": "7", "x-request-id": request.headers["x-request-id"]}
        return web.json_response({}, status=429, headers=headers)

    worker = await rig.stub()
    gateway, worker.reply = await rig.gateway(worker), busy
    passed = {
        "x-request-id": "request-1",
        "x-session-id": "session-1",
        "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "tracestate": "vendor=1",
        "authorization": "Bearer a-key",
    }
    reply = await gateway.post(ask(), headers=passed)
    assert {name: worker.received[0].headers.get(name) for name in passed} == passed
    assert (reply.headers["retry-after"], reply.headers["x-request-id"]) == ("7", "request-1")
    worker.reply = answer
    await gateway.post(ask(), headers={"x-api-key": "b-key"})
    assert worker.received[-1].headers["authorization"] == "Bearer b-key"


async def test_a_data_parallel_worker_is_told_the_rank(rig):
    worker = await rig.stub()
    worker.metrics = "".join(f'vllm:num_requests_running{{engine="{n}"}} 0\n' for n in (0, 1))
    await (await rig.gateway(worker)).post(ask())
    assert worker.received[0].headers["x-data-parallel-rank"] in ("0", "1")


async def test_a_key_or_a_proxys_header_names_the_tenant(rig, tmp_path):
    settings = tenancy(tmp_path, acme={}) | {"admin_key": secret(tmp_path, "admin-key")}
    gateway = await rig.gateway(await rig.stub(), tenant_header="x-team", **settings)
    assert (await gateway.post(ask())).status == 401
    for headers in (
        {"authorization": "Bearer acme-key"},
        {"x-api-key": "acme-key"},
        {"x-team": "acme"},
    ):
        assert (await gateway.post(ask(), headers=headers)).status == 200
    await gateway.until_metric("tenant_requests_total", 3, tenant="acme")
    assert (await gateway.admin("/status")).status == 401
    for headers in ({"authorization": "Bearer admin-key"}, {"x-api-key": "admin-key"}):
        assert (await gateway.admin("/status", headers=headers)).status == 200


async def test_the_gateways_own_refusal_says_when_to_retry(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    await worker.stop()
    reply = await gateway.post(ask())
    assert reply.status == 503
    assert int(reply.headers["retry-after"]) > 0


async def test_a_header_chooses_the_mode(rig):
    worker, body = await rig.stub(), chat(30)
    gateway, seen = await rig.gateway(worker), {}
    for mode in ("trim", "reject", "observe", "off"):
        reply = await gateway.post(body, headers={"x-warmgate-mode": mode})
        seen[mode] = reply.status, worker.received[-1].body["messages"] == body["messages"]
    assert seen == {
        "trim": (200, False),
        "reject": (400, False),
        "observe": (200, True),
        "off": (200, True),
    }


async def test_a_header_chooses_the_tool_groups(rig):
    worker, names = await rig.stub(), ("refund", "run")
    groups = {name: {"tools": [name]} for name in names}
    gateway = await rig.gateway(worker, context_budget={"tool_groups": groups})
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    await gateway.post(ask(tools=tools), headers={"x-warmgate-tool-groups": "run"})
    assert worker.received[0].body["tools"] == tools[1:]


async def test_a_mark_on_a_message_chooses_its_pool(rig):
    gateway = await rig.gateway(await rig.stub())
    passage = say("user", "Returns are free.") | {"x-warmgate-pool": "retrieval"}
    report = await gateway.post({"messages": [passage, say("user", "Are they?")]}, "/v1/budget")
    assert report.json["pools"]["retrieval"]["tokens"] > 0


async def test_a_reply_says_what_was_ignored(rig):
    gateway = await rig.gateway(await rig.stub())
    body = {"input": "Hello", "context_management": [{"type": "compaction"}]}
    assert (await gateway.post(body, "/v1/responses")).headers["x-warmgate-warning"]


async def test_a_reply_names_the_turn_of_its_deep_cut(rig):
    """Three conversations take turns on a worker whose cache is too small for them."""
    worker = await rig.stub(window=32_768)
    worker.metrics, worker.reply = cache_metrics(16_384), without_usage
    gateway = await rig.gateway(worker, context_budget={"trim_on_miss": True})
    talks, turns = [[say("user", f"Do task {n}.")] for n in range(3)], set()
    for turn in range(20):
        for number, messages in enumerate(talks):
            messages += tool_round(f"c{turn}", "read", filler(f"file {number} {turn}", 50))
            reply = await gateway.post({"messages": messages, "max_tokens": 1})
            turns.add(int(reply.headers.get("x-warmgate-trimmed-on-miss", 0)))
    assert 0 < max(turns) <= 20
    assert await gateway.metric("trimmed_on_miss_total", cut="new")


async def without_usage(request):
    return web.json_response({"choices": [{"index": 0, "message": say("assistant", "ok")}]})
