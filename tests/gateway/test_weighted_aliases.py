"""A weighted alias divides conversations among models."""

from collections import Counter

import pytest

from gateway.models.sides import choose_side
from tests.gateway.test_access import listed
from tests.gateway.test_fallback import served_by
from tests.support.agent_run import APIS, agent_request
from tests.support.rig import ask
from tests.support.tenants import sent_by, tenancy

EVEN = {"chat": {"old": 1, "new": 1}}


@pytest.fixture
async def pair(rig):
    return await rig.stub(model="old", window=4096), await rig.stub(model="new", window=2048)


def sides(weights):
    return [choose_side(weights, b"%d" % number) for number in range(40_000)]


def test_sides_follow_the_weights_and_a_raised_weight_only_gains():
    before, after = sides({"a": 80, "b": 10, "c": 10}), sides({"c": 10, "b": 35, "a": 80})
    assert Counter(before) == pytest.approx({"a": 32000, "b": 4000, "c": 4000}, abs=400)
    assert Counter(after) == pytest.approx({"a": 25600, "b": 11200, "c": 3200}, abs=400)
    assert {new for old, new in zip(before, after, strict=True) if new != old} == {"b"}
    assert set(sides({"a": 0, "b": 1})) == {"b"}


async def test_replicas_keep_a_conversation_on_one_side_through_cuts_in_every_api(rig, pair):
    replicas = [await rig.gateway(*pair, aliases=EVEN) for _ in range(2)]
    seen = set()
    for task in range(6):
        found = {
            served_by(await gateway.post(agent_request(path, "chat", steps, f"Task {task}"), path))
            for path in APIS
            for gateway, steps in zip(replicas, (0, 16), strict=True)
        }
        assert len(found) == 1
        seen |= found
    assert seen == {("old", "weighted_alias"), ("new", "weighted_alias")}
    assert all({r.body["model"] for r in w.received} == {w.cards[0]["id"]} for w in pair)


async def test_another_name_for_a_weighted_alias_is_served_and_listed(rig, pair):
    gateway = await rig.gateway(*pair, aliases=EVEN | {"gpt": "chat"})
    assert served_by(await gateway.post(ask(model="gpt")))[1] == "weighted_alias"
    card = await gateway.request("GET", f"{gateway.url}/v1/models/gpt")
    assert card.json.get("max_model_len") == 2048


async def test_a_side_whose_workers_never_came_up_shows_its_failures(rig, pair):
    gateway = await rig.gateway(pair[0], aliases=EVEN)
    statuses = Counter([(await gateway.post(ask(f"{n}", model="chat"))).status for n in range(12)])
    await gateway.until_metric("requests_total", 12)
    side = (await gateway.status())["weighted_aliases"]["chat"]["new"]
    assert (side["requests"], side["failed_share"]) == (statuses[503], 1)


async def test_a_session_id_decides_and_a_clock_in_the_system_prompt_does_not(rig, pair):
    gateway = await rig.gateway(*pair, aliases=EVEN)

    async def side(task, system="", session=None):
        request = ask(task, model="chat")
        request["messages"].insert(0, {"role": "system", "content": system})
        reply = await gateway.post(request, headers=session and {"x-session-id": session})
        return served_by(reply)[0]

    assert len({await side("Go", f"It is 10:{n}") for n in range(12)}) == 1
    assert len({await side(f"Task {n}", session="one") for n in range(12)}) == 1
    assert len({await side("Go", session=f"s{n}") for n in range(12)}) == 2


async def test_a_tenant_uses_the_sides_through_the_alias_or_those_that_it_lists(
    rig, pair, tmp_path
):
    lists = {"red": ["chat"], "blue": ["old"], "green": ["other"]}
    settings = tenancy(tmp_path, **{name: {"models": models} for name, models in lists.items()})
    gateway = await rig.gateway(*pair, aliases=EVEN, **settings)

    async def served(tenant, **fields):
        requests = (ask(f"Task {n}", **fields) for n in range(12))
        replies = [await gateway.post(request, headers=sent_by(tenant)) for request in requests]
        return {reply.headers.get("x-warmgate-model", reply.status) for reply in replies}

    assert await served("red", model="chat") == await served("red") == {"old", "new"}
    assert await served("blue", model="chat") == {"old"}
    assert await served("red", model="new") == await served("green", model="chat") == {404}
    assert await listed(gateway, "red") == {"chat": 2048}
    assert await listed(gateway, "blue") == {"chat": 4096, "old": 4096}
    assert await listed(gateway, "green") == {}


async def test_an_alias_may_take_a_models_name_and_a_side_may_fall_back(rig, pair):
    gateway = await rig.gateway(
        *pair, aliases={"old": {"old": 0, "new": 1}}, models={"new": {"fallback": ["old"]}}
    )
    assert served_by(await gateway.post(ask(model="old"))) == ("new", "weighted_alias")
    await pair[1].stop()
    assert served_by(await gateway.post(ask(model="old"))) == ("old", "no_worker")


async def test_embeddings_all_come_from_the_heaviest_side(rig, pair):
    gateway = await rig.gateway(*pair, aliases={"chat": {"old": 6, "new": 5}})
    for number in range(12):
        await gateway.post({"model": "chat", "input": f"Text {number}"}, "/v1/embeddings")
    assert [len(worker.received) for worker in pair] == [12, 0]


@pytest.mark.parametrize("junk", [7, "text", [7, None], [{"role": [], "content": [{"text": 7}]}]])
async def test_a_malformed_conversation_gets_the_error_that_it_gets_without_an_alias(
    rig, pair, junk
):
    gateway = await rig.gateway(*pair, aliases=EVEN)
    assert (await gateway.post({"model": "chat", "messages": junk})).status == 400
