import gc
import tracemalloc
from itertools import cycle
from urllib.parse import quote

import pytest
from aiohttp import web

from gateway.diagnostics import recent_requests
from gateway.diagnostics.recent_requests import RecentRequests
from gateway.request.outcome import RequestOutcome
from tests.budget.chats import prose, say
from tests.gateway.diagnostics.traffic import one_call, scripts, with_clock
from tests.gateway.routing.test_split import prefilled
from tests.support.rig import CHAT, ask
from tests.support.tenants import secret


def long_chat(question):
    texts = ["Hello.", "Yes?", "My tortoise is called Ottoline.", "Good."]
    texts += [prose(50, seed) for seed in range(200)]
    roles = cycle(("user", "assistant"))
    return {"messages": list(map(say, roles, [*texts, question])), "max_tokens": 4}


async def talk(gateway, requests, session="s-1"):
    replies = [await gateway.post(body, headers={"x-session-id": session}) for body in requests]
    assert {reply.status for reply in replies} == {200}
    return replies


async def test_a_conversation_tells_each_turns_cuts_and_misses(rig):
    gateway = await rig.gateway(*await rig.simulated(2, window=4096))
    (script,) = scripts(turns=16)
    replies = await talk(gateway, script)
    found = (await gateway.admin("/conversations/s-1")).json
    assert len(found["turns"]) == found["requests"] == len(script)
    for body, reply, turn in zip(script, replies, found["turns"], strict=True):
        usage = reply.json["usage"]
        assert turn["request_id"] == reply.headers["x-request-id"]
        assert turn["worker"] == reply.headers["x-warmgate-worker"]
        assert turn["cached_tokens"] == usage["prompt_tokens_details"]["cached_tokens"]
        assert sum(use["tokens"] for use in turn["pools"].values()) == usage["prompt_tokens"]
        assert (
            sum(turn["uncached_tokens"].values()) + turn["cached_tokens"] == usage["prompt_tokens"]
        )
        forwarded = (await gateway.post(body, "/v1/budget")).json["messages"]
        gone = [i for i, message in enumerate(body["messages"]) if message not in forwarded]
        listed = turn["cut_messages"]["largest"] if turn["cut_messages"] else []
        results = [i for i in gone if body["messages"][i]["role"] == "tool"]
        assert set(results) <= {message["index"] for message in listed} <= set(gone)
    assert "budget_step" in {turn["miss_cause"] for turn in found["turns"]}
    names = {tool["function"]["name"] for tool in script[0]["tools"]}
    assert {m["tool"] for m in listed if m["role"] == "tool"} <= names
    assert results


async def test_a_turn_tells_what_recall_brought_back(rig):
    gateway = await rig.gateway(*await rig.simulated(1, window=4096))
    await talk(gateway, [long_chat("What did I call the tortoise?"), long_chat("Why?")])
    recalled, other = (await gateway.admin("/conversations/s-1")).json["turns"]
    assert recalled["recalled_tokens"] > recalled["recalled_passages"] > 0
    assert other["recalled_tokens"] == other["recalled_passages"] == 0


async def test_nothing_of_a_prompt_is_kept(rig):
    gateway = await rig.gateway(*await rig.simulated(1, window=2048))
    body = one_call("lookup", "zebra " * 4000, "Find the zebra.")
    for line in ("One zebra.", "Two zebras."):
        system = {"role": "system", "content": f"{line}\n" + "Be brief. " * 100}
        await talk(gateway, [{**body, "messages": [system, *body["messages"]]}])
    await gateway.post(ask("zebra", model="zebra"), headers={"x-session-id": "s-1"})
    found = await gateway.admin("/conversations/s-1")
    assert [turn["status"] for turn in found.json["turns"]] == [200, 200, 404]
    assert found.json["turns"][1]["prefix_changes"] == ["line 1 of the system prompt"]
    assert b"lookup" in found.raw
    assert b"zebra" not in found.raw


async def test_a_request_tells_each_attempt(rig):
    workers = [await rig.stub(), await rig.stub()]
    gateway = await rig.gateway(*workers)

    async def broken(_):
        return web.json_response({}, status=500)

    for worker in workers:
        worker.reply = broken
    reply = await gateway.post(ask())
    found = (await gateway.admin(f"/requests/{reply.headers['x-request-id']}")).json
    assert found["status"] == 500
    assert {a["worker"] for a in found["attempts"]} == {worker.url for worker in workers}
    assert all("500" in a["failure"] and a["route_reason"] for a in found["attempts"])


async def test_a_split_request_tells_both_workers(rig):
    decoder, prefiller = await rig.stub(), await rig.stub()
    prefiller.reply = prefilled
    gateway = await rig.gateway(decoder, prefill_workers=[prefiller.url], split="always")
    await gateway.post(ask(), headers={"x-request-id": "r-1"})
    (attempt,) = (await gateway.admin("/requests/r-1")).json["attempts"]
    assert (attempt["prefill"]["worker"], attempt["worker"]) == (prefiller.url, decoder.url)
    assert prefiller.url.encode() in (await gateway.admin("/status/view?find=r-1")).raw
    assert b"100.0% of requests split" in (await gateway.admin("/status/view")).raw


async def test_a_refusal_tells_its_figures(rig):
    gateway = await rig.gateway(*await rig.simulated(1, window=2048))
    refusal = await gateway.post(ask("word " * 3000), headers={"x-request-id": "big"})
    found = (await gateway.admin("/requests/big")).json
    assert found["error_code"] == "context_length_exceeded"
    assert found["error_details"]["prompt_tokens"] == refusal.error["prompt_tokens"]


async def test_a_request_is_found_by_any_of_its_ids(rig):
    gateway = await rig.gateway(*await rig.simulated(1))
    odd, trace_id = "a/b c?{d}%2F", "0af7651916cd43dd8448eb211c80319c"
    headers = {"x-request-id": odd, "traceparent": f"00-{trace_id}-b7ad6b7169203331-01"}
    await gateway.post(ask(), headers={"x-request-id": odd})
    await gateway.post(ask(), headers=headers)
    for name in (trace_id, odd):
        found = (await gateway.admin(f"/requests/{quote(name, safe='')}")).json
        assert (found["request_id"], found["trace_id"]) == (odd, trace_id)
    assert found["requests_with_this_id"] == 2
    assert (await gateway.admin("/requests/other")).error["code"] == "request_not_found"
    assert (await gateway.admin("/conversations/other")).status == 404


async def test_a_request_is_found_by_its_responses_id(rig):
    async def respond(_):
        return web.json_response({"id": "resp_1", "status": "completed", "output": []})

    worker = await rig.stub()
    gateway, worker.reply = await rig.gateway(worker), respond
    reply = await gateway.post({"input": "Hello"}, "/v1/responses")
    found = (await gateway.admin("/requests/resp_1")).json
    assert found["request_id"] == reply.headers["x-request-id"]


@pytest.mark.parametrize("path", ["/requests/r-1", "/conversations/s-1", "/status/view?find=r-1"])
async def test_a_look_up_needs_the_admin_key(rig, tmp_path, path):
    key = secret(tmp_path, "admin-key")
    gateway = await rig.gateway(await rig.stub(), admin_key=key)
    await gateway.post(ask(), headers={"x-request-id": "r-1", "x-session-id": "s-1"})
    assert (await gateway.admin(path)).status == 401
    headers = {"authorization": f"Bearer {(tmp_path / key['file']).read_text().strip()}"}
    assert b"s-1" in (await gateway.admin(path, headers=headers)).raw


async def test_the_conversation_that_spoils_its_prefix_costs_most(rig):
    gateway = await rig.gateway(*await rig.simulated(1))
    one, other = scripts(2, turns=5)
    await talk(gateway, one, "steady")
    await talk(gateway, with_clock(other), "with-clock")
    page = (await gateway.admin("/status/view")).raw.decode().partition('id="costliest"')[2]
    assert page.index("with-clock") < page.index("The client changed") < page.index("steady")


@pytest.mark.parametrize("limit", [("MAX_REQUESTS", 200), ("MAX_BYTES", 200_000)])
def test_the_oldest_requests_make_room(monkeypatch, limit):
    monkeypatch.setattr(recent_requests, *limit)
    recent, sizes = RecentRequests(), []
    tracemalloc.start()
    for number in range(3000):
        recent.add(
            RequestOutcome(CHAT, 0, 1, 200, request_id=str(number), conversation=str(number))
        )
        if number in (999, 2999):
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert recent.request("2999") and recent.conversation("2900")
    assert not recent.request("2000") and not recent.conversation("2000")
    assert sizes[1] < 1.1 * sizes[0]
