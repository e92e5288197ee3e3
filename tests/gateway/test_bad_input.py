"""Each bad request gets an error that names its cause, and none reaches a worker."""

import gzip
import json
import random

import pytest

from tests.support.rig import CHAT, ask

NESTED = b'{"messages": [{"role": "user", "content": "hi"}], "x": %b%b}'
CASES = [
    (b'{"messages": [', 400, "not valid JSON"),
    (b"", 400, "not valid JSON"),
    (b'{"messages": "\xff"}', 400, "UTF-8"),
    (b"[]", 400, "JSON object"),
    (NESTED % (b"[" * 200, b"]" * 200), 400, "128 levels"),
    (NESTED % (b"[" * 100_000, b"]" * 100_000), 400, "128 levels"),
    (NESTED % (b"[" + b"[]," * 1_100_000, b"0]"), 413, "2000000"),
    ({}, 400, "messages"),
    ({"messages": [{"content": "no role"}]}, 400, "messages[0]"),
    ({"messages": [{"role": "user", "content": 7}]}, 400, "messages[0].content"),
    (ask(model="other"), 404, "'other' does not exist. Served here: stub"),
    (ask(model=3), 400, "model must be a string"),
    (ask(max_tokens="many"), 400, "max_tokens must be a whole number"),
    (ask(stream=True, stream_options=[]), 400, "stream_options must be an object"),
    (ask(chat_template="{{ 9 ** 9 ** 9 }}"), 400, "chat_template"),
    (ask(chat_template_kwargs={"chat_template": "x"}), 400, "chat_template"),
    (ask(chat_template_kwargs={"tokenize": True}), 400, "tokenize"),
    (ask(kv_transfer_params={"prompt_token_ids": [1]}), 400, "kv_transfer_params"),
]


@pytest.mark.parametrize("path", [CHAT, "/v1/budget"])
async def test_bad_bodies(rig, path):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    for body, status, cause in CASES:
        if path != CHAT and cause.startswith("stream_options"):
            continue
        reply = await gateway.post(body, path)
        assert reply.status == status, cause
        assert cause in f"{reply.error['message']} {reply.error['param']}"
    assert worker.received == []


async def test_a_body_past_the_size_limit_is_a_413_however_it_is_sent(rig):
    gateway = await rig.gateway(await rig.stub(), limits={"max_body_bytes": 5000})
    body = json.dumps(ask("a" * 6000)).encode()

    async def chunked():
        yield body

    for reply in [
        await gateway.post(body),
        await gateway.post(chunked()),
        await gateway.post(gzip.compress(body), headers={"Content-Encoding": "gzip"}),
    ]:
        assert reply.status == 413
        assert "5000 bytes" in reply.error["message"]


async def test_a_body_saved_with_a_bom_and_crlf_reads_like_a_clean_one(rig):
    gateway = await rig.gateway(await rig.stub())
    saved = json.dumps(ask(), indent=1).replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n\r\n"
    assert (await gateway.post(saved, "/v1/budget")).raw == (
        await gateway.post(ask(), "/v1/budget")
    ).raw


async def test_only_listed_routes_exist(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    for path in ["/invocations", "/sleep", "/reset_prefix_cache", f"{CHAT}/batch", "/metrics"]:
        reply = await gateway.post(ask(), path)
        assert (reply.status, reply.error["code"]) == (404, "unknown_route")
    assert (await gateway.request("DELETE", gateway.url + CHAT)).status == 405
    assert worker.received == []


async def test_no_field_carries_a_prompt_past_the_budget(rig):
    worker = await rig.stub(window=512)
    gateway = await rig.gateway(worker)
    long = "word " * 1000
    tools = [{"type": "function", "function": {"name": "f", "description": long}}]
    for body in [ask(long), ask(tools=tools), ask(chat_template_kwargs={"tools": tools})]:
        reply = await gateway.post(body)
        assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
    for body in [{"prompt": long}, {"prompt": ["a", long]}, {"prompt": "a", "prompt_embeds": "A"}]:
        assert (await gateway.post(body, "/v1/completions")).status == 400
    assert worker.received == []


async def test_no_value_in_any_field_causes_a_500(rig):
    gateway, dice = await rig.gateway(await rig.stub()), random.Random(0)
    values = [None, True, -1, 0, 2**70, 1.5, "", "x", [], [None], [[]], [[-1]], [{}], {}, {"a": 1}]
    names = [
        "model",
        "messages",
        "prompt",
        "tools",
        "documents",
        "stream",
        "stream_options",
        "max_tokens",
        "cache_salt",
        "max_completion_tokens",
        "truncate_prompt_tokens",
        "truncation_side",
        "kv_transfer_params",
        "add_special_tokens",
        "return_token_ids",
        "chat_template_kwargs",
        "tool_choice",
    ]
    for _ in range(400):
        odd = {name: dice.choice(values) for name in dice.sample(names, 2)}
        path = dice.choice([CHAT, "/v1/completions", "/v1/budget"])
        reply = await gateway.post(ask(prompt="a") | odd, path)
        assert reply.status in (200, 400, 404), (path, odd)


async def test_a_media_url_is_never_fetched(rig):
    worker, host = await rig.stub(), await rig.stub()
    gateway = await rig.gateway(worker, media_tokens=100)
    kinds = ("image_url", "audio_url", "video_url")
    request = ask([{"type": kind, kind: {"url": f"{host.url}/media"}} for kind in kinds])
    for path in (CHAT, "/v1/budget"):
        assert (await gateway.post(request, path)).status == 200
    assert not host.received
