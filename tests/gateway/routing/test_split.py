"""Split prefill and decode, between scripted workers."""

import asyncio
import json
from itertools import product

import pytest
from aiohttp import web

from gateway.config import Config
from tests.gateway.apis.forms import MESSAGES, RESPONSES
from tests.support.rig import CHAT, ask, until
from tests.support.stub_worker import DONE, answer, delta, drop, hang, refuse
from tests.support.tenants import sent_by, tenancy

COMPLETIONS = "/v1/completions"
COLD = "word " * 1000
TRANSFER = {"do_remote_prefill": True, "remote_block_ids": [[1, 2]], "remote_host": "localhost"}
ASKED = {"do_remote_decode": True, "do_remote_prefill": False}


def usage(cached_tokens):
    details = {"cached_tokens": cached_tokens}
    return {"prompt_tokens": 1030, "completion_tokens": 1, "prompt_tokens_details": details}


async def prefilled(request):
    return web.json_response({"usage": usage(0), "kv_transfer_params": TRANSFER})


def next_turn(text, said="Go on"):
    later = [{"role": "assistant", "content": "ok"}, {"role": "user", "content": said}]
    return {"messages": [*ask(text)["messages"], *later]}


@pytest.fixture
def start(rig):
    async def started(prefillers=1, **settings):
        decoder, *others = [await rig.stub(window=8192) for _ in range(1 + prefillers)]
        for worker in others:
            worker.reply = prefilled
        urls = [worker.url for worker in others]
        return await rig.gateway(decoder, prefill_workers=urls, **settings), decoder, *others

    return started


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body", "changed"),
    [
        (CHAT, ask(COLD, max_completion_tokens=9, min_tokens=5), {"max_tokens": 1}),
        (COMPLETIONS, {"prompt": COLD, "max_tokens": 9}, {"max_tokens": 1}),
        (MESSAGES, ask(COLD, max_tokens=9), {"max_tokens": 1}),
        (RESPONSES, {"input": COLD, "store": True}, {"max_output_tokens": 1, "store": False}),
    ],
    ids=["chat", "completions", "messages", "responses"],
)
async def test_a_cold_prompt_goes_to_both_workers(start, tmp_path, path, body, changed, stream):
    gateway, decoder, prefiller = await start(**tenancy(tmp_path, ann={}))
    reply = await gateway.post({**body, "model": "stub", "stream": stream}, path, sent_by("ann"))
    assert (reply.status, reply.headers["x-warmgate-worker"]) == (200, decoder.url)
    (first,), (second,) = prefiller.received, decoder.received
    assert first.path == second.path == path
    assert second.body.items() >= {**body, "stream": stream, "kv_transfer_params": TRANSFER}.items()
    assert second.body["cache_salt"]
    left_out = ("stream_options", "max_completion_tokens", "min_tokens")
    same = {name: value for name, value in second.body.items() if name not in left_out}
    assert first.body == {**same, **changed, "stream": False, "kv_transfer_params": ASKED}


async def test_a_request_that_falls_back_is_split_there(rig):
    full, decoder, prefiller = [await rig.stub(model=m, window=8192) for m in ("a", "b", "b")]
    full.reply, prefiller.reply = refuse(503), prefilled
    settings = {"prefill_workers": [prefiller.url], "models": {"a": {"fallback": ["b"]}}}
    gateway = await rig.gateway(full, decoder, **settings)
    assert (await gateway.post(ask(COLD, model="a"))).status == 200
    assert decoder.received[0].body.get("kv_transfer_params") == TRANSFER


async def test_both_workers_get_the_prompt_as_it_was_cut(start):
    gateway, decoder, prefiller = await start(split="always", context_budget={"window": 2048})
    replies = [{"role": "assistant", "content": f"{number} {COLD}"} for number in range(4)]
    question = ask()["messages"]
    messages = [*(message for reply in replies for message in (*question, reply)), *question]
    assert (await gateway.post({"messages": messages})).status == 200
    sent = decoder.received[0].body["messages"]
    assert prefiller.received[0].body["messages"] == sent != messages


async def test_a_body_that_is_kept_packed_is_split_like_any_other(start):
    gateway, decoder, prefiller = await start()
    body = ask(COLD, metadata={"notes": "x" * 2**22})
    assert (await gateway.post(body)).status == 200
    assert prefiller.received[0].body.items() >= {**body, "kv_transfer_params": ASKED}.items()
    assert decoder.received[0].body == {**body, "kv_transfer_params": TRANSFER}


async def test_only_a_prompt_that_its_decoder_lacks_is_split(start):
    gateway, decoder, prefiller = await start()

    async def reply(request):
        return web.json_response({"usage": usage(0 if len(decoder.received) < 3 else 1024)})

    decoder.reply = reply
    for body in (ask("Hi"), ask(COLD), next_turn(COLD), next_turn(COLD, "more " * 900)):
        await gateway.post(body)
    was_split = ["kv_transfer_params" in request.body for request in decoder.received]
    assert was_split == [False, True, False, True]
    assert len(prefiller.received) == 2
    status = await gateway.status()
    assert status["models"]["stub"]["split"]["share"] == 0.5
    assert [worker["role"] for worker in status["workers"]] == ["decode", "prefill"]


@pytest.mark.parametrize(
    ("settings", "path", "body", "splits"),
    [
        ({"split": "always"}, CHAT, ask("Hi"), 1),
        ({"models": {"stub": {"split": "never"}}}, CHAT, ask(COLD), 0),
        ({}, COMPLETIONS, {"prompt": [7] * 1000}, 1),
        ({}, COMPLETIONS, {"prompt": [COLD, COLD]}, 0),
        ({}, COMPLETIONS, {"prompt": COLD, "echo": True}, 0),
        ({}, CHAT, ask(COLD, n=2), 0),
        ({}, CHAT, ask(COLD, prompt_logprobs=0), 0),
        ({"split": "always"}, "/v1/embeddings", {"input": COLD}, 0),
    ],
    ids=["always", "never", "ids", "batch", "echo", "n", "logprobs", "embeddings"],
)
async def test_what_is_split(start, settings, path, body, splits):
    gateway, decoder, prefiller = await start(**settings)
    assert (await gateway.post(body, path)).status == 200
    assert (len(prefiller.received), len(decoder.received)) == (splits, 1)


async def test_a_prefiller_is_chosen_by_prefix_and_queue_until_all_are_too_busy(start):
    gateway, decoder, *prefillers = await start(prefillers=2)
    await gateway.post(ask(COLD))
    await gateway.post(next_turn(COLD, "more " * 900))
    assert sorted(len(worker.received) for worker in prefillers) == [0, 2]

    for worker in prefillers:
        worker.reply = hang
    held = []
    for word in ("one ", "two "):
        held.append(asyncio.create_task(gateway.post(ask(word * 5000))))
        await until(lambda: sum(worker.open_requests for worker in prefillers) == len(held))
    assert [worker.open_requests for worker in prefillers] == [1, 1]
    assert await gateway.metric("role_in_flight", role="prefill") == 2
    assert await gateway.metric("role_prefill_tokens", role="prefill") > 9000
    assert await gateway.metric("role_prefill_tokens", role="decode") == 0
    assert (await gateway.post(ask("three " * 700))).status == 200
    assert "kv_transfer_params" not in decoder.received[-1].body
    for task in held:
        task.cancel()


async def test_the_hit_rate_is_the_prefillers_whatever_the_decoder_says(start):
    gateway, decoder, _ = await start()

    async def all_cached(request):
        return web.json_response({"usage": usage(1029)})

    decoder.reply = all_cached
    await gateway.post(ask(COLD))
    assert await gateway.metric("reported_prompt_tokens_total") == 1030
    assert await gateway.metric("cached_tokens_total") == 0


async def test_a_miss_on_the_prefiller_leaves_the_decoders_index_alone(start):
    gateway, decoder, prefiller = await start()

    async def repeat_the_miss(request):
        return web.json_response({"usage": usage(0)})

    decoder.reply = repeat_the_miss
    other = "other " * 1000
    for body in (ask(other), ask(COLD), next_turn(COLD, "more " * 2000), next_turn(other)):
        await gateway.post(body)
    assert len(prefiller.received) == 3
    assert await gateway.metric("predicted_cached_tokens_total") > 1700


@pytest.mark.parametrize("failure", [drop, hang, refuse(500), refuse(400), answer])
async def test_the_decoder_does_it_all_if_the_prefiller_fails(start, failure):
    timeouts = {"first_byte_seconds": 2} if failure is hang else {}
    gateway, decoder, prefiller = await start(timeouts=timeouts)
    prefiller.reply = failure
    assert (await gateway.post(ask(COLD, stream=True))).raw == delta("ok", "stop") + DONE
    assert "kv_transfer_params" not in decoder.received[0].body
    assert await gateway.metric("split_requests_total", result="failed") == 1
    assert await gateway.metric("cached_tokens_total") == 16
    assert await gateway.metric("worker_in_flight") == 0


async def test_nothing_is_split_while_no_prefiller_is_up(start):
    gateway, _, prefiller = await start()
    prefiller.health = 503
    await gateway.until_metric("role_workers", 0, role="prefill")
    assert (await gateway.post(ask(COLD))).status == 200
    assert not prefiller.received


async def test_a_prefiller_never_decodes(start):
    gateway, decoder, prefiller = await start()
    await decoder.stop()
    await gateway.until_metric("ready", 0)
    assert (await gateway.post(ask(COLD))).status == 503
    assert not prefiller.received


async def test_the_only_decoder_goes_again_after_a_failed_transfer(start):
    gateway, decoder, prefiller = await start()

    async def cannot_pull(request):
        pulls = "kv_transfer_params" in await request.json()
        return await (refuse(500) if pulls else answer)(request)

    decoder.reply = cannot_pull
    assert (await gateway.post(ask(COLD))).status == 200
    assert (len(prefiller.received), len(decoder.received)) == (1, 2)
    assert await gateway.metric("split_requests_total", result="failed") == 1


@pytest.mark.parametrize("role", ["prefill", "decode"])
async def test_a_client_that_leaves_frees_both_workers(start, role):
    gateway, decoder, prefiller = await start()
    busy = prefiller if role == "prefill" else decoder
    busy.reply = hang
    request = asyncio.create_task(gateway.post(ask(COLD)))
    await until(lambda: busy.open_requests)
    request.cancel()
    await until(lambda: not busy.open_requests)
    await gateway.until_metric("requests_total", 1, status=499)
    assert await gateway.metric("role_in_flight") == 0
    assert await gateway.metric("role_prefill_tokens") == 0
    assert len(decoder.received) == (role == "decode")


async def test_a_client_may_not_aim_a_transfer(rig, start):
    gateway, decoder, prefiller = await start()
    body = ask(kv_transfer_params=TRANSFER, max_tokens=4, model="stub")
    nested = ask(vllm_xargs={"kv_transfer_params": "x"}, max_tokens=4, model="stub")
    for sent, path in product((body, nested), (CHAT, COMPLETIONS, MESSAGES, RESPONSES)):
        reply = await gateway.post(sent, path)
        assert reply.status == 400
        assert "kv_transfer_params is not allowed" in reply.error["message"]
    assert not decoder.received + prefiller.received
    plain = await rig.gateway(decoder)
    assert (await plain.post(body)).status == 400
    assert not [sample for sample in await plain.samples() if "role" in sample.labels]


async def test_discovery_gives_a_role_and_a_reload_changes_it(rig, tmp_path):
    decoder, other, path = await rig.stub(), await rig.stub(), tmp_path / "warmgate.yaml"
    settings = {"workers": [decoder.url, other.url]}
    path.write_text(json.dumps(settings | {"discovery": {"prefill_dns": [other.url]}}))
    gateway = await rig.gateway_from(path)
    await gateway.until_metric("role_workers", 1, role="prefill")
    assert await gateway.metric("healthy_workers") == 1
    path.write_text(json.dumps(settings))
    await gateway.until_metric("healthy_workers", 2)


def test_prefill_services_share_the_other_kubernetes_settings():
    kubernetes = {"services": ["decode"], "prefill_services": ["prefill"], "namespace": "llm"}
    config = Config(discovery={"kubernetes": kubernetes})
    found = config.discovery.prefill().kubernetes
    assert (found.services, found.namespace, config.has_roles) == (["prefill"], "llm", True)
    assert not Config(discovery={"kubernetes": {"services": ["decode"]}}).has_roles
