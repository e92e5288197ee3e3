"""Whole conversations through the gateway, over simulated workers."""

import json

import openai
import pytest
from aiohttp import web

from gateway.simulator.conversations import conversations
from tests.support.rig import ask

WINDOW = 8192
POOLS = ["system_schema", "user_constraints", "tool_results", "retrieval", "history"]


@pytest.fixture(scope="module")
def requests():
    return list(next(conversations(turns=30)).requests())


async def test_an_agent_runs_past_the_window_on_one_warm_worker(rig, requests, caplog):
    gateway = await rig.gateway(*await rig.simulated(3, window=WINDOW))
    client = openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="secret-key", max_retries=0)
    await rig.enter_async_context(client)
    workers, prompt, cached, hits = set(), 0, 0, 0
    for request in requests:
        raw = await client.chat.completions.with_raw_response.create(model="simulated", **request)
        usage = raw.parse().usage
        assert int(raw.headers["x-warmgate-prompt-tokens"]) == usage.prompt_tokens <= 7168
        workers.add(raw.headers["x-warmgate-worker"])
        prompt += usage.prompt_tokens
        cached += usage.prompt_tokens_details.cached_tokens
        hits += usage.prompt_tokens_details.cached_tokens > 0
    assert int(raw.headers["x-warmgate-original-tokens"]) > 2 * WINDOW
    assert len(workers) == 1
    assert cached > 0.6 * prompt

    model = (await gateway.status())["models"]["simulated"]
    assert model["hit_rate"]["tokens"]["confirmed"] == round(cached / prompt, 4)
    assert model["hit_rate"]["tokens"]["predicted"] == pytest.approx(cached / prompt, abs=0.02)
    assert model["hit_rate"]["requests"]["confirmed"] == round(hits / len(requests), 4)
    assert sum(model["pool_utilization"].values()) == pytest.approx(
        prompt / len(requests) / 7168, abs=0.001
    )
    assert model["cuts"]["clear_tool_results"]["saved_tokens"] > 0
    assert model["mean_drift_tokens"] == 0
    assert await gateway.metric("prompt_tokens_total") == prompt
    assert await gateway.metric("cached_tokens_total") == cached

    lines = [line for line in map(json.loads, caplog.text.splitlines()) if "route" in line]
    assert len(lines) == len(requests)
    assert sum(line["cached_tokens"] for line in lines) == cached
    assert sum(lines[-1]["pools"].values()) == lines[-1]["prompt_tokens"]
    assert "secret-key" not in caplog.text
    assert "Incident" not in caplog.text


async def test_the_budget_route_shows_what_would_be_forwarded(rig, requests):
    worker = await rig.stub(window=WINDOW)
    gateway = await rig.gateway(worker)
    report = (await gateway.post(requests[-1] | {"return_token_ids": True}, "/v1/budget")).json
    assert worker.received == []
    await gateway.post(requests[-1])
    forwarded = worker.received[0].body
    assert report["messages"] == forwarded["messages"] != requests[-1]["messages"]
    assert report["token_ids"] == list((await rig.tokenizer()).prompt(forwarded).ids)
    assert sorted(report["pools"]) == sorted(POOLS)
    for key, total in [("tokens", "prompt_tokens"), ("original_tokens", "original_tokens")]:
        assert sum(pool[key] for pool in report["pools"].values()) == report[total]
    saved = sum(cut["saved_tokens"] for cut in report["cuts"])
    assert saved == report["original_tokens"] - report["prompt_tokens"]


async def test_a_client_chooses_its_mode_unless_the_config_forbids_it(rig, requests):
    worker = await rig.stub(window=WINDOW)
    gateway, long = await rig.gateway(worker), requests[-1]
    for mode in ("observe", "off"):
        reply = await gateway.post(long, headers={"x-warmgate-mode": mode})
        assert worker.received[-1].body == long
        tokens = int(reply.headers["x-warmgate-prompt-tokens"])
    assert await gateway.metric("cuts_total", mode="observe") > 0
    error = (await gateway.post(long, headers={"x-warmgate-mode": "reject"})).error
    assert (error["code"], error["prompt_tokens"]) == ("context_length_exceeded", tokens)
    assert f"maximum context length is {WINDOW} tokens" in error["message"]
    assert (
        "trim, reject" in (await gateway.post(long, headers={"x-warmgate-mode": "x"})).raw.decode()
    )
    strict = await rig.gateway(worker, allow_mode_header=False)
    assert (await strict.post(long, headers={"x-warmgate-mode": "off"})).status == 400


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
async def test_an_output_limit_is_clamped_to_the_room_left(rig, field):
    worker = await rig.stub(window=2048)
    gateway = await rig.gateway(worker)
    reply = await gateway.post(ask(**{field: 32_000}))
    room = 2048 - int(reply.headers["x-warmgate-prompt-tokens"])
    assert worker.received[0].body == ask(**{field: room})
    assert reply.headers["x-warmgate-max-tokens"] == str(room)


async def test_completions_are_counted_and_routed_by_prefix(rig):
    gateway = await rig.gateway(*await rig.simulated(4))
    text, workers = "Once upon a time there was a gateway. " * 40, set()
    for ending in ("", "It routed.", "It routed. The end."):
        reply = await gateway.post({"prompt": text + ending}, "/v1/completions")
        usage = reply.json["usage"]
        assert int(reply.headers["x-warmgate-prompt-tokens"]) == usage["prompt_tokens"]
        workers.add(reply.headers["x-warmgate-worker"])
    assert len(workers) == 1
    assert usage["prompt_tokens_details"]["cached_tokens"] > 300


async def test_a_worker_that_reports_no_hits_leaves_the_confirmed_rate_unknown(rig):
    worker = await rig.stub()

    async def terse(request):
        return web.json_response({"choices": [], "usage": {"prompt_tokens": 7}})

    worker.reply = terse
    gateway = await rig.gateway(worker)
    for _ in range(2):
        reply = await gateway.post(ask("A long question. " * 100))
    model = (await gateway.status())["models"]["stub"]
    assert model["hit_rate"]["tokens"]["confirmed"] is None
    assert model["hit_rate"]["tokens"]["predicted"] > 0.4
    assert model["hit_rate"]["coverage"] == 0
    assert model["mean_drift_tokens"] == int(reply.headers["x-warmgate-prompt-tokens"]) - 7
