"""A model's requests go to its fallback while it is down or overloaded."""

import asyncio
import json

import pytest
from aiohttp import web
from yarl import URL

from gateway.base.errors import UsageError
from gateway.config.file import load_config
from tests.support.agent_run import APIS, agent_request
from tests.support.rig import CHAT, ask, until
from tests.support.stub_worker import answer, delta, drop, hang, open_stream, refuse
from tests.support.tenants import secret, sent_by, tenancy

MODELS = {"large": {"fallback": ["small"]}}


@pytest.fixture
async def pair(rig):
    return await rig.stub(model="large", window=8192), await rig.stub(model="small", window=2048)


def served_by(reply):
    assert reply.status == 200, reply.raw
    return reply.headers["x-warmgate-model"], reply.headers.get("x-warmgate-model-reason")


async def until_workers(gateway, model, count):
    await gateway.until_metric("healthy_workers", count, model=model)


@pytest.mark.parametrize("path", APIS)
async def test_a_tool_loop_is_cut_for_the_fallback_and_stays_until_the_next_question(
    rig, pair, path
):
    large, small = pair
    gateway = await rig.gateway(*pair, models=MODELS)

    async def send(steps, **options):
        return await gateway.post(agent_request(path, "large", steps, **options), path)

    whole = await send(12)
    assert served_by(whole) == ("large", None)
    assert int(whole.headers["x-warmgate-prompt-tokens"]) > 2048
    await large.stop()
    cut = await send(13)
    assert served_by(cut) == ("small", "no_worker")
    assert int(cut.headers["x-warmgate-prompt-tokens"]) < 2048
    assert small.received[-1].body["model"] == "small"
    assert len(small.received[-1].raw) < len(large.received[-1].raw)
    await large.start()
    await until_workers(gateway, "large", 1)
    assert served_by(await send(14)) == ("small", "tool_loop")
    assert served_by(await send(14, task="Another task.")) == ("large", None)
    assert served_by(await send(15, question_after=15)) == ("large", None)
    assert served_by(await send(16, question_after=15)) == ("large", None)


async def test_a_tool_loop_goes_back_when_its_fallback_fails(rig, pair):
    large, small = pair
    gateway = await rig.gateway(*pair, models=MODELS)
    large.reply = refuse(503)
    assert served_by(await gateway.post(agent_request(CHAT, "large", 1))) == ("small", "overloaded")
    large.reply, small.reply = answer, refuse(503)
    assert served_by(await gateway.post(agent_request(CHAT, "large", 2))) == ("large", None)
    small.reply = answer
    assert served_by(await gateway.post(agent_request(CHAT, "large", 3))) == ("large", None)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (refuse(503), "overloaded"),
        (refuse(429), "overloaded"),
        (refuse(500), "worker_failed"),
        (drop, "worker_failed"),
    ],
)
async def test_a_request_falls_back_when_its_last_worker_fails_it(rig, pair, reply, reason, stream):
    pair[0].reply = reply
    gateway = await rig.gateway(*pair, models=MODELS)
    assert served_by(await gateway.post(ask(model="large", stream=stream))) == ("small", reason)


async def test_a_refusal_of_the_request_or_a_reply_that_has_begun_stands(rig, pair):
    async def break_off(request):
        await (await open_stream(request)).write(delta("Half"))
        await asyncio.sleep(0.1)
        await drop(request)

    large, small = pair
    gateway = await rig.gateway(*pair, models=MODELS)
    large.reply = refuse(400)
    assert (await gateway.post(ask(model="large"))).status == 400
    large.reply = break_off
    assert "error" in (await gateway.post(ask(model="large", stream=True))).events[-1]
    assert small.received == []


async def test_a_request_that_fails_two_of_three_workers_is_not_handed_on(rig, pair):
    workers = [pair[0], *[await rig.stub(model="large", window=8192) for _ in range(2)]]
    for worker in workers:
        worker.reply = refuse(500)
    gateway = await rig.gateway(*workers, pair[1], models=MODELS)
    assert (await gateway.post(ask(model="large"))).status == 500
    assert pair[1].received == []


async def test_a_full_queue_sends_a_request_on(rig, pair):
    pair[0].reply = hang
    limits = {"max_requests_per_worker": 1, "max_queued_requests": 0}
    gateway = await rig.gateway(*pair, models=MODELS, limits=limits)
    waiting = asyncio.create_task(gateway.post(ask(model="large")))
    await until(lambda: pair[0].open_requests)
    assert served_by(await gateway.post(ask(model="large"))) == ("small", "overloaded")
    waiting.cancel()


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("models", [MODELS, {}])
async def test_a_refusal_for_overload_says_when_to_retry(rig, pair, models, status):
    pair[0].reply = pair[1].reply = refuse(status)
    gateway = await rig.gateway(*pair, models=models)
    reply = await gateway.post(ask(model="large"))
    assert (reply.status, reply.headers["Retry-After"]) == (status, "1")


async def test_fallbacks_chain_and_serve_a_model_that_never_answered(rig, pair):
    models = {"absent": {"fallback": ["large"]}, **MODELS}
    gateway = await rig.gateway(*pair, models=models)
    assert served_by(await gateway.post(ask(model="absent"))) == ("large", "no_worker")
    await pair[0].stop()
    assert served_by(await gateway.post(ask(model="absent"))) == ("small", "no_worker")


async def test_what_a_fallback_cannot_answer_gets_the_outages_503(rig, pair):
    gateway = await rig.gateway(*pair, models=MODELS)
    await pair[0].stop()
    for body, path in (
        (ask("word " * 4000, model="large"), CHAT),
        ({"model": "large", "input": "Hello"}, "/v1/embeddings"),
        ({"model": "large", "prompt": [1, 2, 3]}, "/v1/completions"),
    ):
        reply = await gateway.post(body, path)
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert pair[1].received == []
    text = await gateway.post({"model": "large", "prompt": "Once"}, "/v1/completions")
    assert served_by(text) == ("small", "no_worker")


@pytest.mark.parametrize("mode", ["trim", "observe"])
async def test_a_fallbacks_worker_does_not_tell_the_client_of_an_overflow(rig, pair, mode):
    too_long = refuse(400, "This model's maximum context length is 2048 tokens.")
    pair[0].reply, pair[1].reply = refuse(503), too_long
    gateway = await rig.gateway(*pair, models=MODELS, context_budget={"mode": mode})
    reply = await gateway.post(ask(model="large"))
    assert (reply.status, reply.headers.get("Retry-After")) == (503, "1")
    assert (await gateway.post(ask(model="small"))).status == 400


async def test_a_tenant_whose_name_is_no_text_is_served(rig, pair, tmp_path):
    settings = {"tenant_header": "x-team", "salt_secret": secret(tmp_path, "pepper")}
    url = URL((await rig.gateway(*pair, models=MODELS, **settings)).url)
    body = json.dumps(ask(model="large")).encode()
    head = b"POST %b HTTP/1.0\r\nx-team: caf\xe9\r\ncontent-length: %d\r\n\r\n"
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(head % (CHAT.encode(), len(body)) + body)
    reply = await reader.read()
    writer.close()
    assert reply.startswith(b"HTTP/1.0 200")


async def test_a_tenant_falls_back_only_to_its_models_and_is_charged_once(rig, pair, tmp_path):
    pair[0].reply = refuse(503)
    settings = tenancy(tmp_path, red={"models": ["large"]}, blue={"tokens_per_minute": 1000})
    gateway = await rig.gateway(*pair, models=MODELS, **settings)
    assert (await gateway.post(ask(model="large"), headers=sent_by("red"))).status == 503
    for _ in range(3):  # the worker reports 42 tokens for each
        reply = await gateway.post(ask("word " * 1200, model="large"), headers=sent_by("blue"))
        assert served_by(reply) == ("small", "overloaded")
    assert await gateway.metric("tenant_tokens_total", model="small", kind="prompt") == 120
    assert await gateway.metric("tenant_tokens_total", model="large") == 0


async def test_a_stored_response_is_continued_on_the_fallback_that_holds_it(rig, pair):
    async def store(request):
        return web.json_response({"id": "resp_1", "usage": {"input_tokens": 9, "output_tokens": 1}})

    large, small = pair
    large.reply, small.reply = refuse(503), store
    first, second = [await rig.gateway(*pair, models=MODELS) for _ in range(2)]
    request = {"model": "large", "input": "Hello"}
    assert served_by(await first.post(request, "/v1/responses")) == ("small", "overloaded")
    large.reply = refuse(404)
    for gateway in (first, second):
        reply = await gateway.post(request | {"previous_response_id": "resp_1"}, "/v1/responses")
        assert served_by(reply) == ("small", "stored_response")


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"models": {"a": {"fallback": ["a"]}}}, "models.a.fallback leads back to a"),
        ({"models": {"a": {"fallback": ["b"]}, "b": {"fallback": ["a"]}}}, "back to a through b"),
        ({"fallback": ["a"]}, "fallback: no such setting"),
        ({"aliases": {"chat": {"a": 0}}}, "aliases.chat needs a model with a weight above 0"),
        ({"aliases": {"chat": {"a": -1}}}, "greater than or equal to 0"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, settings, problem):
    (path := tmp_path / "warmgate.yaml").write_text(json.dumps(settings))
    with pytest.raises(UsageError, match=problem):
        load_config(path)


async def test_an_unknown_fallback_stops_the_start_unless_it_may_yet_come(rig, pair):
    with pytest.raises(UsageError, match="no worker serves 'smal'"):
        await rig.gateway(*pair, models={"large": {"fallback": ["smal"]}})
    await rig.gateway(*pair, models={"large": {"fallback": ["later"]}, "later": {}})
    await pair[1].stop()
    await rig.gateway(*pair, models=MODELS, wait=False)
