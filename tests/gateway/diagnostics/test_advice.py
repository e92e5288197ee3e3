"""Each piece of advice appears when it should, and names a setting that exists."""

import re

import pytest
from pydantic import BaseModel

from gateway.config import ModelConfig
from gateway.diagnostics import advice
from tests.gateway.diagnostics.traffic import one_call, scripts, send, tool
from tests.support.rig import ask, until
from tests.support.tenants import sent_by, tenancy

ROWS = "".join(f"order {number} has shipped\n" for number in range(200))
MANUAL = {"messages": [{"role": "system", "content": ROWS * 10}, *ask()["messages"]]}
WORDY_TOOL = {"type": "function", "function": {"name": "orders", "description": ROWS}}
BORROWING = {"context_budget": {"pools": {"user_constraints": 20}, "borrow": True}}
FULL = {"context_budget": {"pools": {"system_schema": 20}}}


@pytest.mark.parametrize(
    ("body", "settings", "topic", "words"),
    [
        (one_call("orders", ROWS), {}, "large_tool", "“orders” takes"),
        (ask(tools=[tool(f"t{n}") for n in range(9)]), {}, "many_tools", "9 tools"),
        (ask(tools=[tool(f"t{n}") for n in range(8)]), FULL, "full_pool", "system_schema"),
        (ask(ROWS * 10), {}, "large_document", "tokens is forwarded whole"),
        (MANUAL, {}, "large_document", "tokens is forwarded whole"),
        (ask(tools=[WORDY_TOOL]), {}, "large_tool", "its schema"),
        (ask("Hello " * 40), BORROWING, "full_pool", "Raise the quota."),
        (ask(), {"context_budget": {"reserve_output": 8}}, "small_reserve", "100% of replies"),
    ],
)
async def test_advice(rig, body, settings, topic, words):
    client = await rig.gateway(*await rig.simulated(1), **settings)
    (given,) = (await send(client, [body]))["advice"]
    assert given["topic"] == topic
    assert words in given["text"]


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


def test_every_setting_that_advice_names_exists():
    def has(section, path):
        kinds = getattr(section, "__args__", (section,))
        models = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        if not (path and models):
            return True
        field = models[0].model_fields.get(path[0])
        return field is not None and has(field.annotation, path[1:])

    source = advice.__loader__.get_source(advice.__name__)
    settings = re.findall(r'"((?:repairs|context_budget|routing|chat_template)[\w.]*\w)', source)
    assert len(settings) > 10
    assert [setting for setting in settings if not has(ModelConfig, setting.split("."))] == []


async def test_a_tenant_s_replies_are_measured_against_its_own_reserve(rig, tmp_path):
    red = {"context_budget": {"window": 1000, "reserve_output": 8}}
    client = await rig.gateway(*await rig.simulated(1), **tenancy(tmp_path, red=red))
    await client.post(ask(), headers=sent_by("red"))
    assert [given["topic"] for given in (await send(client, []))["advice"]] == ["small_reserve"]
