"""Unstreamed replies that are too large to hold."""

import asyncio
import json
from itertools import pairwise

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from gateway.protocols.chat import CHAT
from gateway.protocols.large import LargeReply
from tests.support.rig import ask, until
from tests.support.stub_worker import USAGE, drop
from tests.support.tenants import sent_by, tenancy

PIECE = b"0.125," * 2**14
OPENING = b'{"data":['


async def open_reply(request, status=200):
    reply = web.StreamResponse(status=status, headers={"content-type": "application/json"})
    await reply.prepare(request)
    await reply.write(OPENING)
    return reply


@pytest.mark.parametrize("route", ["embeddings", "stored"])
async def test_a_slow_client_holds_a_large_reply_back_and_loses_nothing(rig, tmp_path, route):
    worker, pieces, written = await rig.stub(), 600, 0
    ending = b'0],"usage":{"prompt_tokens":77,"prompt_tokens_details":{"cached_tokens":0}}}'

    async def flood(request):
        nonlocal written
        if route == "stored" and request.method == "POST":
            return web.json_response({"id": (await request.json())["request_id"]})
        reply, written = await open_reply(request), 0
        for _ in range(pieces):
            await reply.write(PIECE)
            written += 1
        await reply.write(ending)
        return reply

    async def stopped():
        before = written
        await asyncio.sleep(0.2)
        return written == before

    worker.reply = flood
    gateway, ann = await rig.gateway(worker, **tenancy(tmp_path, ann={})), sent_by("ann")
    if route == "stored":
        made = await gateway.post({"input": "a"}, "/v1/responses", ann)
        opening = gateway.http.get(f"{gateway.url}/v1/responses/{made.json['id']}", headers=ann)
    else:
        opening = gateway.open({"input": "a"}, "/v1/embeddings", ann)
    async with opening as reply:
        await until(stopped)
        assert written < pieces / 2
        assert (reply.status, reply.content_type) == (200, "application/json")
        assert await reply.read() == OPENING + PIECE * pieces + ending
    if route == "embeddings":
        await gateway.until_metric("tenant_tokens_total", 77, kind="prompt")


@pytest.mark.parametrize("ending", [None, b'0],"choices":[{"finish_reason":"abort"}]}'])
async def test_a_large_reply_that_breaks_or_is_aborted_never_arrives_whole(rig, ending):
    worker, begun = await rig.stub(), asyncio.Event()

    async def fail_late(request):
        reply = await open_reply(request)
        await reply.write(PIECE * 20)
        await begun.wait()
        await (reply.write(ending) if ending else drop(request))
        return reply

    worker.reply = fail_late
    gateway = await rig.gateway(worker)
    async with asyncio.timeout(20), gateway.open(ask()) as reply:
        begun.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()
    await gateway.until_metric("requests_total", 1, status=502)
    assert len(worker.received) == 1


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (500, 2)])
async def test_a_large_refusal_keeps_its_status(rig, status, tries):
    async def refuse(request):
        return web.Response(body=PIECE * 20, status=status)

    workers = [await rig.stub(), await rig.stub()]
    for worker in workers:
        worker.reply = refuse
    assert (await (await rig.gateway(*workers)).post(ask())).status == status
    assert sum(len(worker.received) for worker in workers) == tries


@given(st.lists(st.integers(0, 400)))
def test_a_large_reply_reads_the_same_wherever_it_is_split(cuts):
    said = json.dumps({"usage": {"prompt_tokens": 1}, "finish_reason": "abort"})
    fields = {"schema": {"usage": {"prompt_tokens": 2}}, "usage": USAGE, "content": said}
    whole, large = json.dumps(fields).encode(), LargeReply(CHAT)
    edges = [0, *sorted(cuts), len(whole)]
    assert b"".join(large.feed(whole[a:b]) for a, b in pairwise(edges)) == whole
    assert (large.usage.prompt_tokens, large.usage.output_tokens) == (40, 2)
