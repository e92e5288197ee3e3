"""`trim_on_miss`, over a worker whose cache is too small for the conversations that take turns."""

import pytest

from tests.budget.chats import TOOLS, log, opening, requests, say, tool_round
from tests.gateway.apis.forms import FORMS, quiet

HEADER = "x-warmgate-trimmed-on-miss"
ON = {"trim_on_miss": True}


def conversation(number, turns=20):
    system, _ = opening()
    messages = [system, say("user", f"Task {number}: fix the build. Never push.")]
    for turn in range(turns):
        messages += tool_round(turn, log(50, 100 * number + turn), text="Next.")
    return requests(messages, tools=TOOLS, model="simulated", max_tokens=1)


def in_turn(conversations):
    return [
        request
        for turn in zip(*map(conversation, range(conversations)), strict=True)
        for request in turn
    ]


async def play(gateway, bodies, headers=None):
    replies = [await gateway.post(body, headers=headers) for body in bodies]
    assert {reply.status for reply in replies} == {200}
    return replies


def cached(reply):
    return reply.json["usage"]["prompt_tokens_details"]["cached_tokens"]


def prefill(replies):
    return sum(reply.json["usage"]["prompt_tokens"] - cached(reply) for reply in replies)


async def start(rig, cache_tokens=16_384, **budget):
    workers = await rig.simulated(1, cache_tokens=cache_tokens)
    return await rig.gateway(*workers, context_budget=budget)


async def test_an_evicted_conversation_is_cut_and_continues_from_that_cut(rig):
    plain = await play(await start(rig), in_turn(3))
    gateway = await start(rig, **ON)
    replies = await play(gateway, in_turn(3))
    assert prefill(replies) < 0.6 * prefill(plain)
    assert not any(HEADER in reply.headers for reply in plain + replies[:15])
    new, continued = [
        await gateway.metric("trimmed_on_miss_total", cut=cut) for cut in ("new", "continued")
    ]
    assert min(new, continued) >= 3
    assert new + continued == sum(HEADER in reply.headers for reply in replies)
    assert (await gateway.status())["models"]["simulated"]["miss_causes"].get("budget_step", 0) == 0


async def test_nothing_changes_while_the_cache_has_room(rig):
    gateway = await start(rig, cache_tokens=1 << 17, **ON)
    for reply in await play(gateway, [*in_turn(3), conversation(9)[-1]]):
        assert HEADER not in reply.headers
        assert (
            int(reply.headers["x-warmgate-original-tokens"]) == reply.json["usage"]["prompt_tokens"]
        )


@pytest.mark.parametrize("mode", ["observe", "reject", "off"])
async def test_only_trim_mode_cuts(rig, mode):
    replies = await play(await start(rig, **ON), in_turn(3), {"x-warmgate-mode": mode})
    assert not any(HEADER in reply.headers for reply in replies)


async def test_a_restarted_gateway_misses_once(rig):
    workers = await rig.simulated(1, cache_tokens=16_384)
    *_, third, second, last = conversation(0)
    await play(await rig.gateway(*workers, context_budget=ON), in_turn(3)[:-9])
    replies = await play(await rig.gateway(*workers, context_budget=ON), [third, second, last])
    assert cached(replies[2]) > 0.9 * replies[1].json["usage"]["prompt_tokens"]
    assert cached(replies[1]) > 0.9 * replies[0].json["usage"]["prompt_tokens"]


@pytest.mark.parametrize("path", FORMS)
async def test_a_deep_cut_keeps_the_task_and_whole_pairs_in_every_api(rig, path):
    worker = await rig.stub(window=32_768)
    worker.reply = quiet
    worker.metrics = (
        'vllm:cache_config_info{block_size="16",engine="0",num_gpu_blocks="1024"} 1.0\n'
    )
    gateway = await rig.gateway(worker, context_budget=ON)
    for body in in_turn(3):
        reply = await gateway.post(FORMS[path]({**body, "model": "stub", "tools": []}), path)
        assert reply.status == 200
        if HEADER in reply.headers:
            break
    assert HEADER in reply.headers
    forwarded = worker.received[-1].raw.decode()
    assert body["messages"][1]["content"] in forwarded
    assert "from search was removed" in forwarded
    assert body["messages"][-1]["content"].splitlines()[-1] in forwarded
