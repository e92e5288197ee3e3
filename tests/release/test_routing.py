"""What the router knows and decides is wired to the server. Its own tests cannot show that."""

from random import Random

import pytest
from aiohttp import web

from tests.release.traffic import cache_metrics, filler
from tests.support.rig import ask

COMPLETIONS = "/v1/completions"


def prompt(name, tokens):
    """A longer prompt of the same name extends a shorter one."""
    return {"prompt": Random(name).choices(range(100, 1000), k=tokens), "max_tokens": 1000}


def reporting(output_tokens=1, cached_tokens=None):
    async def reply(request):
        usage = {
            "prompt_tokens": len((await request.json())["prompt"]),
            "completion_tokens": output_tokens,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
        }
        return web.json_response({"choices": [{"index": 0, "text": "ok"}], "usage": usage})

    return reply


@pytest.fixture
async def worker(rig):
    worker = await rig.stub(window=16_384)
    worker.metrics, worker.reply = cache_metrics(18_000), reporting()
    return worker


async def complete(gateway, name, tokens):
    """Returns once the request has been accounted for, which follows its reply."""
    before = await gateway.metric("requests_total", status=200)
    assert (await gateway.post(prompt(name, tokens), COMPLETIONS)).status == 200
    await gateway.until_metric("requests_total", before + 1, status=200)


@pytest.mark.parametrize(("max_wait_seconds", "rounds", "waits"), [(2, 100, True), (0, 12, False)])
async def test_an_evicted_conversation_waits_for_room(rig, worker, max_wait_seconds, rounds, waits):
    """Five conversations take quick turns on a worker whose cache holds four."""
    gateway = await rig.gateway(worker, routing={"max_wait_seconds": max_wait_seconds})
    for turn in range(rounds):
        for name in "abcde":
            assert (await gateway.post(prompt(name, 4000 + turn), COMPLETIONS)).status == 200
        if waited := await gateway.metric("worker_waits_total"):
            break
    assert (waited > 0, await gateway.metric("worker_wait_seconds_total") > 0) == (waits, waits)


@pytest.mark.parametrize(("cached_tokens", "is_still_expected"), [(1024, True), (0, False)])
async def test_a_reported_miss_takes_older_prompts_out_of_the_index(
    rig, worker, cached_tokens, is_still_expected
):
    gateway = await rig.gateway(worker)
    for name in ("older", "between", "newer"):
        await complete(gateway, name, 1024)
    worker.reply = reporting(cached_tokens=cached_tokens)
    await complete(gateway, "newer", 1100)
    before = await gateway.metric("predicted_cached_tokens_total")
    await complete(gateway, "older", 1100)
    predicted = await gateway.metric("predicted_cached_tokens_total") - before
    assert (predicted > 512) is is_still_expected


async def test_a_seat_has_room_for_the_reply(rig, worker):
    gateway, worker.reply = await rig.gateway(worker), reporting(output_tokens=700)
    await complete(gateway, "a", 1000)
    assert await gateway.metric("worker_seats") == 1
    assert await gateway.metric("worker_seated_tokens") == 1700


@pytest.mark.parametrize(
    "header", ["x-session-id", "x-claude-code-session-id", "session-id", "x-session-affinity"]
)
async def test_a_session_id_keeps_prompts_that_share_nothing_on_one_worker(rig, header):
    gateway = await rig.gateway(*[await rig.stub() for _ in range(4)])

    async def workers_used(label, headers):
        bodies = [ask(f"{n} {filler(label, 3)}") for n in range(16)]
        replies = [await gateway.post(body, headers=headers) for body in bodies]
        return len({reply.headers["x-warmgate-worker"] for reply in replies})

    assert await workers_used("a session", {header: "session-1"}) == 1
    assert await workers_used("no session", None) > 1
