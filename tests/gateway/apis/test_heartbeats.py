"""Heartbeats are events where the API has one, and the SDKs read past them."""

import asyncio

import agents
import pytest

from gateway.protocols.chat import CHAT
from gateway.protocols.messages.protocol import MESSAGES
from gateway.protocols.responses.protocol import RESPONSES
from tests.gateway.apis.test_replies import chat_text, clients, messages_text, responses_text
from tests.support.rig import ask
from tests.support.stub_worker import open_stream

PROTOCOLS = {protocol.path: protocol for protocol in (CHAT, MESSAGES, RESPONSES)}
SECONDS = 0.01


def events_of(path):
    whole = PROTOCOLS[path].local_reply("Hi", {"model": "stub"}).stream
    whole = whole.replace(b'"output_tokens":0', b'"output_tokens":1')
    return whole.replace(b"\n\n", b"\n\n\0").split(b"\0")[:-1]


async def slowly(request):
    stream = await open_stream(request)
    for event in events_of(request.path):
        await asyncio.sleep(4 * SECONDS)
        await stream.write(event)
    return stream


async def agent_text(claude, gpt, messages, stream):
    agents.set_tracing_disabled(True)
    agent = agents.Agent("greeter", model=agents.OpenAIResponsesModel("stub", gpt))
    run = agents.Runner.run_streamed(agent, messages)
    async for _ in run.stream_events():
        pass
    return run.final_output


@pytest.mark.parametrize("text_of", [chat_text, messages_text, responses_text, agent_text])
async def test_the_sdks_ignore_heartbeats_before_and_between_events(rig, text_of):
    worker = await rig.stub()
    worker.reply = slowly
    gateway = await rig.gateway(worker, heartbeat_seconds=SECONDS)
    assert await text_of(*await clients(rig, gateway), ask()["messages"], True) == "Hi"


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        (MESSAGES.path, b'{"type":"ping"}', b'{"type":"ping"}'),
        (RESPONSES.path, b'"keepalive","sequence_number":0}', b'"keepalive","sequence_number":4}'),
    ],
)
async def test_a_heartbeat_is_an_event_even_among_a_workers_comments(rig, path, before, after):
    worker, heard = await rig.stub(), asyncio.Event()

    async def reply(request):
        await heard.wait()
        stream = await open_stream(request)
        await stream.write(b"".join(events_of(path)[:5]))
        while True:
            await stream.write(b": keep-alive\n\n")
            await asyncio.sleep(0)

    worker.reply = reply
    gateway = await rig.gateway(worker, heartbeat_seconds=SECONDS)
    request = ask(input="Hello", max_tokens=9, stream=True)
    async with asyncio.timeout(20), gateway.open(request, path) as stream:
        assert before in await stream.content.readuntil(b"\n\n")
        heard.set()
        while b'"Hi"' not in await stream.content.readuntil(b"\n\n"):
            pass
        while after not in await stream.content.readuntil(b"\n\n"):
            pass
