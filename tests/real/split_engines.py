"""A real prefiller and a real decoder. `test_split.py` runs these, in order, in a namespace."""

import asyncio
import os
import signal
import socket
from uuid import uuid4

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway.config import Config
from gateway.offline.check.deployment import check_deployment
from gateway.protocols.transfer import prefill_fields
from tests.gateway.apis.forms import MESSAGES, RESPONSES
from tests.real.vllm import prefiller_and_decoder
from tests.support.models import SMOLLM2
from tests.support.rig import CHAT, ask, until

COMPLETIONS = "/v1/completions"
WAIT_SECONDS = 300


def question(boxes):
    notes = " ".join(f"Box {number} holds {number * 7 % 50} apples." for number in range(boxes))
    return f"The key is under the red stone. {notes} Where is the key?"


TEXT = question(3)
BODIES = {
    CHAT: ask(TEXT, max_tokens=4),
    COMPLETIONS: {"prompt": f"{TEXT} The key is", "max_tokens": 4},
    MESSAGES: ask(TEXT, max_tokens=4),
    RESPONSES: {"input": TEXT, "max_output_tokens": 4},
}


@pytest.fixture(scope="module")
def engines():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with prefiller_and_decoder() as servers:
        yield servers


async def start(rig, engines, **settings):
    """On a slow machine, a probe for a stall would add to the tokens that these tests count."""
    prefiller, decoder = engines
    settings |= {"timeouts": {"stall_seconds": 3600}, "health_check_seconds": 1}
    gateway = await rig.gateway(decoder, prefill_workers=[prefiller.url], **settings)
    await gateway.until_metric("role_workers", 1, role="prefill")
    return gateway


@pytest.fixture
async def gateway(rig, engines):
    """Short prompts keep the tests quick, and only `always` splits them."""
    return await start(rig, engines, split="always")


def cold(path=CHAT, **fields):
    """No worker has cached anything under a new salt."""
    return {**BODIES[path], "model": SMOLLM2, "temperature": 0, "cache_salt": uuid4().hex, **fields}


def said(reply):
    assert reply.status == 200, reply.raw
    texts = []
    for part in [event for event in reply.events if event != "[DONE]"] or [reply.json]:
        for choice in part.get("choices", ()):
            texts.append(choice.get("text") or choice.get("delta", choice.get("message", {})))
        texts += [*part.get("content", ()), part.get("delta")]
        texts += [block for item in part.get("output", ()) for block in item["content"]]
    texts = [t.get("text", t.get("content")) if isinstance(t, dict) else t for t in texts]
    return "".join(filter(None, texts))


async def unsplit(gateway, decoder, path=CHAT, **fields):
    answer = said(await gateway.request("POST", decoder.url + path, json=cold(path, **fields)))
    assert answer
    return answer


async def metric(gateway, engine, name, source=None):
    page = (await gateway.request("GET", f"{engine.url}/metrics")).raw.decode()
    samples = [s for family in text_string_to_metric_families(page) for s in family.samples]
    (value,) = (
        s.value for s in samples if (s.name, s.labels.get("source")) == (f"vllm:{name}", source)
    )
    return value


async def work(gateway, engines):
    """Return the tokens that the prefiller has computed, and those that the decoder has pulled."""
    name = "prompt_tokens_by_source_total"
    computed = await metric(gateway, engines[0], name, "local_compute")
    return computed, await metric(gateway, engines[1], name, "external_kv_transfer")


async def test_check_confirms_the_transfer(rig, engines):
    config = Config(prefill_workers=[engines[0].url], workers=[engines[1].url])
    findings = [f async for _, own in check_deployment(config, rig.tokenizers) for f in own]
    assert not [finding for finding in findings if finding.level == "failed"]
    assert findings[-1].text.endswith("works")


async def test_each_api_is_split_and_gets_the_unsplit_answer(gateway, engines):
    for path in BODIES:
        expected = await unsplit(gateway, engines[1], path)
        for stream in (False, True):
            computed, pulled = await work(gateway, engines)
            reply = await gateway.post(cold(path, stream=stream), path)
            assert said(reply) == expected, (path, stream)
            prompt = int(reply.headers["x-warmgate-prompt-tokens"])
            assert await work(gateway, engines) == (computed + prompt, pulled + prompt)
    assert await gateway.metric("split_requests_total", result="ok") == 8
    assert await gateway.metric("cached_tokens_total") == 0


async def test_a_cold_prompt_is_split_and_the_next_short_turn_is_not(rig, engines):
    gateway, long = await start(rig, engines), ask(question(55))
    body = cold(**long)
    answer = {"role": "assistant", "content": said(await gateway.post(body))}
    assert answer["content"] == await unsplit(gateway, engines[1], **long)
    before = await work(gateway, engines)
    messages = [*body["messages"], answer, *ask("What colour is it?")["messages"]]
    usage = (await gateway.post({**body, "messages": messages})).json["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] > 0.85 * usage["prompt_tokens"]
    assert await work(gateway, engines) == before
    assert (await gateway.status())["models"][SMOLLM2]["split"]["share"] == 0.5


async def test_a_forced_tool_call_is_split(gateway):
    choice = {"type": "function", "function": {"name": "look"}}
    tools = [{**choice, "function": {"name": "look", "parameters": {"type": "object"}}}]
    assert (await gateway.post(cold(tools=tools, tool_choice=choice))).status == 200
    assert await gateway.metric("split_requests_total", result="ok") == 1


async def test_a_client_that_leaves_frees_both_engines(gateway, engines):
    async def read(name):
        await asyncio.sleep(0.25)  # the page of metrics is costly to make
        return [await metric(gateway, engine, name) for engine in engines]

    async def is_decoding():
        assert not request.done(), request.result().raw
        return (await read("generation_tokens_total"))[1] > generated

    async def are_idle():
        return await read("num_requests_running") == await read("kv_cache_usage_perc") == [0, 0]

    _, generated = await read("generation_tokens_total")
    body = cold(stream=True, max_tokens=3000, ignore_eos=True)
    request = asyncio.create_task(gateway.post(body))
    await until(is_decoding, WAIT_SECONDS)
    request.cancel()
    await until(are_idle, WAIT_SECONDS)
    assert (await read("generation_tokens_total"))[1] < generated + 3000
    assert await gateway.metric("split_requests_total", result="ok") == 1


async def test_killing_the_prefiller_loses_no_request(gateway, engines):
    async def is_prefilling():
        return await gateway.metric("role_in_flight", role="prefill") > 0

    prefiller, decoder = engines
    expected, body = await unsplit(gateway, decoder), cold()
    # The gateway's two calls are made by hand, so that the prefiller dies between them.
    held = await gateway.request("POST", prefiller.url + CHAT, json=prefill_fields(CHAT, body))
    body["kv_transfer_params"] = held.json["kv_transfer_params"]
    os.killpg(prefiller.process.pid, signal.SIGSTOP)  # so that it dies with requests open
    requests = [asyncio.create_task(gateway.post(cold(stream=stream))) for stream in (False, True)]
    await until(is_prefilling, WAIT_SECONDS)
    os.killpg(prefiller.process.pid, signal.SIGKILL)
    later = gateway.post(cold()), gateway.request("POST", decoder.url + CHAT, json=body)
    assert [said(reply) for reply in await asyncio.gather(*requests, *later)] == [expected] * 4
    assert await gateway.metric("split_requests_total", result="failed") > 0
