"""Each piece of advice appears when it should, and its setting can be pasted."""

from itertools import chain

import pytest
import yaml

from gateway.config import Config
from gateway.config.section import overlay
from tests.gateway.diagnostics.traffic import HOSTILE, one_call, scripts, send, tool, with_clock
from tests.support.rig import ask, until
from tests.support.tenants import sent_by, tenancy

ROWS = "".join(f"order {number} has shipped\n" for number in range(200))
MANUAL = {"messages": [{"role": "system", "content": ROWS * 10}, *ask()["messages"]]}
WORDY_TOOL = {"type": "function", "function": {"name": "orders", "description": ROWS}}
BORROWING = {"context_budget": {"pools": {"user_constraints": 20}, "borrow": True}}
FULL = {"context_budget": {"pools": {"system_schema": 20}}}


NINE_TOOLS = ask(tools=[tool(f"t{n}") for n in range(9)])


@pytest.mark.parametrize(
    ("body", "settings", "topic", "words", "key"),
    [
        (one_call("orders", ROWS), {}, "large_tool", "“orders” takes", "tool_results: 1024"),
        (NINE_TOOLS, {}, "many_tools", "9 tools", "tool_groups"),
        (ask(tools=NINE_TOOLS["tools"][:8]), FULL, "full_pool", "system_schema", "schema: 40"),
        (ask(ROWS * 10), {}, "large_document", "is forwarded whole", "search_documents: true"),
        (MANUAL, {}, "large_document", "is forwarded whole", "search_documents: true"),
        (ask(tools=[WORDY_TOOL]), {}, "large_tool", "its schema", "tool_descriptions"),
        (ask("Hello " * 40), BORROWING, "full_pool", "Raise the quota.", "user_constraints: 40"),
        (ask(), {"context_budget": {"reserve_output": 8}}, "small_reserve", "100%", "output: 16"),
    ],
)
async def test_advice_can_be_pasted_and_is_not_given_twice(rig, body, settings, topic, words, key):
    workers = await rig.simulated(1)
    (given,) = (await send(await rig.gateway(*workers, **settings), [body]))["advice"]
    assert given["topic"] == topic
    assert words in given["text"]
    assert key in given["setting"]
    followed = await rig.gateway(*workers, **overlay(settings, yaml.safe_load(given["setting"])))
    again = (await send(followed, [body]))["advice"]
    assert given["setting"] not in [advice["setting"] for advice in again]


@pytest.mark.parametrize("body", [one_call("orders", ROWS), NINE_TOOLS, MANUAL])
async def test_no_cut_is_advised_where_the_gateway_does_not_cut(rig, body):
    client = await rig.gateway(*await rig.simulated(1), context_budget={"mode": "observe"})
    assert [advice["setting"] for advice in (await send(client, [body]))["advice"]] == [""]


async def test_a_hostile_tool_name_stays_a_name_in_the_setting(rig):
    name = "a: b\n#" + HOSTILE
    body = ask(tools=[{"type": "function", "function": {"name": name, "description": ROWS}}])
    (given,) = (await send(await rig.gateway(*await rig.simulated(1)), [body]))["advice"]
    assert given["setting"].replace("\n", "").isprintable()
    config = Config.model_validate(yaml.safe_load(given["setting"]))
    assert list(config.context_budget.tool_descriptions) == [name]


async def test_a_setting_goes_under_the_model_s_own_section(rig):
    own = {"simulated": {"context_budget": {"reserve_output": 8}}}
    client = await rig.gateway(*await rig.simulated(1), models=own)
    (given,) = (await send(client, [ask()]))["advice"]
    wanted = {"models": {"simulated": {"context_budget": {"reserve_output": 16}}}}
    assert yaml.safe_load(given["setting"]) == wanted


async def test_each_setting_advised_against_eviction_lessens_it(rig):
    async def run(**settings):
        client = await rig.gateway(*await rig.simulated(1, cache_tokens=16384), **settings)
        return await send(client, chain(*zip(*scripts(3, turns=20), strict=True)))

    before = await run()
    (setting,) = [given["setting"] for given in before["advice"] if given["topic"] == "eviction"]
    assert yaml.safe_load(setting) == {"context_budget": {"trim_on_miss": True}}
    after = await run(**yaml.safe_load(setting))
    assert after["miss_causes"]["eviction"] < before["miss_causes"]["eviction"] / 2
    (setting,) = [given["setting"] for given in after["advice"] if given["topic"] == "eviction"]
    after = await run(**yaml.safe_load(setting))
    assert after["miss_causes"]["eviction"] < before["miss_causes"]["eviction"] / 2


async def test_advice_goes_soon_after_the_client_is_mended(rig):
    async def topics(requests):
        return [given["topic"] for given in (await send(client, requests))["advice"]]

    client = await rig.gateway(*await rig.simulated(1))
    assert "changed_system" in await topics(with_clock(scripts()[0]))
    assert "changed_system" in await topics([ask()] * 5)
    assert "changed_system" not in await topics([ask()] * 20)


async def test_a_conversation_of_hundreds_of_messages_gets_advice_too(rig):
    client = await rig.gateway(*await rig.simulated(1))
    turn = [{"role": "assistant", "content": "Yes."}, *ask()["messages"]]
    body = {"messages": turn[1:] + turn * 200, "tools": [tool(f"t{n}") for n in range(9)]}
    await send(client, [body])

    async def advised():
        return [given["topic"] for given in (await send(client, []))["advice"]] == ["many_tools"]

    await until(advised)


async def test_healthy_traffic_gets_none(rig):
    client = await rig.gateway(*await rig.simulated(1))
    assert (await send(client, [ask(), scripts()[0][0]]))["advice"] == []


async def test_a_quota_that_holds_its_pool_down_gets_none(rig):
    config = {"pools": {"history": 3000}}
    client = await rig.gateway(*await rig.simulated(1), context_budget=config)
    turn = [{"role": "assistant", "content": "word " * 200}, *ask()["messages"]]
    assert (await send(client, [{"messages": turn[1:] + turn * 18}]))["advice"] == []


async def test_advice_fades_when_its_cause_is_gone(rig, monkeypatch):
    monkeypatch.setattr("gateway.dashboard.live._ADVICE_REQUESTS", 4)
    client = await rig.gateway(*await rig.simulated(1))
    assert (await send(client, [one_call("orders", ROWS)]))["advice"]
    assert not (await send(client, [ask("Hello there")] * 20))["advice"]


async def test_a_tenant_s_replies_are_measured_against_its_own_reserve(rig, tmp_path):
    red = {"context_budget": {"window": 1000, "reserve_output": 8}}
    client = await rig.gateway(*await rig.simulated(1), **tenancy(tmp_path, red=red))
    await client.post(ask(), headers=sent_by("red"))
    (given,) = (await send(client, []))["advice"]
    wanted = {"tenants": {"red": {"context_budget": {"reserve_output": 16}}}}
    assert (given["topic"], yaml.safe_load(given["setting"])) == ("small_reserve", wanted)
