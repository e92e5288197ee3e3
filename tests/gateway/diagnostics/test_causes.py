"""Every uncached token gets one cause, in a real gateway over simulated workers."""

import asyncio
from itertools import chain, count

import pytest

from gateway.simulator import SimulatedWorker, serving
from tests.budget import chats
from tests.gateway.diagnostics.traffic import scripts, send, tool, with_clock, with_shuffled_tools
from tests.support.models import model_folder
from tests.support.rig import ask


def main_cause(status):
    """The one cause beside new text, having checked that all of them add up."""
    causes = dict(status["miss_causes"])
    assert sum(causes.values()) == status["prompt_tokens"] - status["cached_tokens"]
    assert causes.pop("new_text") > 0
    largest = max(causes, key=causes.get)
    assert causes[largest] >= 0.9 * sum(causes.values()), causes
    return largest if causes[largest] else None


def hit_rate(status):
    return status["hit_rate"]["tokens"]["confirmed"]


async def test_a_conversation_that_only_grows_misses_only_its_new_text(rig):
    client = await rig.gateway(*await rig.simulated(2))
    status = await send(client, chain(*scripts(2)))
    assert main_cause(status) in (None, "routed_elsewhere")  # the shared system prompt
    assert status["miss_causes"]["new_text"] > 0.9 * sum(status["miss_causes"].values())
    assert status["prefix_changes"] == []
    for cause, tokens in status["miss_causes"].items():
        assert await client.metric("uncached_tokens_total", cause=cause) == tokens


async def test_a_budget_step(rig):
    client = await rig.gateway(*await rig.simulated(1, window=6000))
    requests = scripts(turns=20)[0]
    status = await send(client, requests)
    assert main_cause(status) == "budget_step"
    written = (await client.post(requests[-1], "/v1/budget")).json["original_tokens"]
    assert status["miss_causes"]["new_text"] == pytest.approx(written, rel=0.03)


async def test_eviction(rig):
    client = await rig.gateway(*await rig.simulated(1, cache_tokens=8192))
    status = await send(client, chain(*zip(*scripts(4), strict=True)))
    assert main_cause(status) == "eviction"
    assert "eviction" in [advice["topic"] for advice in status["advice"]]


async def test_routed_elsewhere(rig):
    client = await rig.gateway(*await rig.simulated(3), routing={"policy": "round_robin"})
    status = await send(client, scripts()[0])
    assert main_cause(status) == "routed_elsewhere"
    assert "routing:\n  policy: warm" in [advice["setting"] for advice in status["advice"]]


async def test_large_worker_blocks_are_not_taken_for_eviction(rig):
    client = await rig.gateway(*await rig.simulated(1, block_tokens=1536))
    assert main_cause(await send(client, scripts()[0])) is None


async def test_a_template_that_drops_old_reasoning(rig):
    root = model_folder("qwen3")
    worker = SimulatedWorker(
        await rig.tokenizer(root), model="m", root=root, output_token_seconds=0
    )
    client = await rig.gateway(*await rig.enter_async_context(serving([worker])))
    requests = scripts(turns=5, seed=3)[0]
    for message in requests[-1]["messages"]:
        if message["role"] == "assistant":
            message["reasoning"] = "Let me think about this for a while. " * 10
    follow_up = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Why?"}]
    requests.append({**requests[-1], "messages": requests[-1]["messages"] + follow_up})
    assert main_cause(await send(client, requests)) == "template_rewrite"


@pytest.mark.parametrize(
    ("spoil", "where", "repairs"),
    [
        (with_clock, "line 2 of the system prompt", {"move_system_lines": ["^Current time"]}),
        (with_clock, "line 2 of the system prompt", {"drop_system_lines": ["^Current time"]}),
        (with_shuffled_tools, "the order of the tools", {"sort_tools": True}),
    ],
)
async def test_a_changing_prefix_is_named_and_repaired(rig, spoil, where, repairs):
    async def run(requests, **settings):
        return await send(await rig.gateway(*await rig.simulated(2), **settings), requests)

    requests = list(chain(*scripts(2)))
    clean, spoiled = await run(requests), await run(spoil(requests))
    repaired = await run(spoil(requests), repairs=repairs)
    assert main_cause(spoiled) == "client_change"
    assert [change["where"] for change in spoiled["prefix_changes"]] == [where]
    assert where in spoiled["advice"][0]["text"]
    assert spoiled["advice"][0]["setting"].startswith("repairs:")
    assert hit_rate(spoiled) < hit_rate(clean) - 0.3
    assert hit_rate(repaired) > hit_rate(clean) - 0.03
    assert repaired["miss_causes"]["client_change"] == 0
    assert repaired["miss_causes"]["template_rewrite"] == 0


async def test_a_clock_is_found_in_requests_that_never_come_back(rig):
    client = await rig.gateway(*await rig.simulated(1))
    status = await send(client, with_clock(script[0] for script in scripts(4)))
    assert status["prefix_changes"][0]["where"] == "line 2 of the system prompt"


async def test_an_edited_message_and_an_added_tool_are_named_without_their_text(rig, caplog):
    client = await rig.gateway(*await rig.simulated(1))
    *early, edited, extended = scripts()[0]
    for request in (edited, extended):
        request["messages"][3] = {**request["messages"][3], "content": "A-SECRET-EDIT"}
    extended["tools"] = [tool("weather"), *extended["tools"]]
    status = await send(client, [*early, edited, extended])
    assert main_cause(status) == "client_change"
    assert {c["where"] for c in status["prefix_changes"]} == {"messages[3]", "the tool “weather”"}
    for shown in (str(status), caplog.text, (await client.admin("/status/view")).raw.decode()):
        assert "A-SECRET-EDIT" not in shown
        assert "on-call agent" not in shown


async def test_requests_under_different_salts_are_never_compared(rig):
    client = await rig.gateway(*await rig.simulated(1))
    requests = zip(with_clock(scripts()[0]), count(), strict=False)
    status = await send(client, ({**request, "cache_salt": f"s{n}"} for request, n in requests))
    assert (main_cause(status), status["cached_tokens"]) == ("unknown", 0)


async def test_a_slow_first_reply_is_not_taken_for_eviction(rig):
    client = await rig.gateway(*await rig.simulated(1, output_token_seconds=0.02, reply_tokens=40))
    request = scripts()[0][3]
    async with client.open({**request, "stream": True}) as slow:
        await client.post({**request, "max_tokens": 1})
        await slow.read()
    await client.until_metric("requests_total", 2)
    assert main_cause(await send(client, [])) == "unknown"  # it never saw the earlier turns


async def test_plain_prompts_and_batches_add_up_too(rig):
    client = await rig.gateway(await rig.stub())
    await client.post({"prompt": ["one " * 300, "two " * 200]}, "/v1/completions")
    await asyncio.gather(*(client.post(ask("three " * 300)) for _ in range(3)))
    await client.until_metric("requests_total", 4)
    status = await send(client, [])
    cached = status["cached_tokens"]
    assert sum(status["miss_causes"].values()) == status["prompt_tokens"] - cached


async def test_recall_is_not_taken_for_a_step(rig):
    client = await rig.gateway(*await rig.simulated(1, window=4096))
    messages = chats.generated(0, turns=60, shapes=("talk",))
    status = await send(client, chats.requests(messages))
    steps = chats.fit(messages, 4096 - 512).step_turns
    assert status["miss_causes"]["recall"] > 0
    assert 0 < status["miss_causes"]["budget_step"] < 4096 * len(steps)
