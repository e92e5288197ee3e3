"""Errors, usage and the gateway's own answers, as each API's SDK reads them."""

import json

import anthropic
import openai
import pytest
from aiohttp import web

from tests.gateway.apis.forms import MESSAGES, RESPONSES, quiet
from tests.support.rig import ask
from tests.support.stub_worker import open_stream

HELLO = {"model": "stub", "max_tokens": 9000, **ask()}
MESSAGE_USAGE = {
    "input_tokens": 4,
    "cache_read_input_tokens": 16,
    "cache_creation_input_tokens": 10,
    "output_tokens": 2,
}
RESPONSE_USAGE = {
    "input_tokens": 30,
    "input_tokens_details": {"cached_tokens": 16},
    "output_tokens": 2,
}
WHOLE = {MESSAGES: {"usage": MESSAGE_USAGE}, RESPONSES: {"error": None, "usage": RESPONSE_USAGE}}
EVENTS = {
    MESSAGES: [
        {"type": "message_start", "message": {"usage": {"input_tokens": 30, "output_tokens": 0}}},
        {"type": "message_delta", "usage": MESSAGE_USAGE},
        {"type": "message_stop"},
    ],
    RESPONSES: [
        {"type": "response.created", "response": {"id": "resp_1", "usage": None}},
        {"type": "response.output_text.delta", "delta": '"error": {"type": "error"}'},
        {"type": "response.incomplete", "response": {"id": "resp_1", "usage": RESPONSE_USAGE}},
    ],
}


def sse(events):
    lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return "".join(lines).encode()


def streaming(events):
    async def reply(request):
        stream, data = await open_stream(request), sse(events)
        for start in range(0, len(data), 50):
            await stream.write(data[start : start + 50])
        return stream

    return reply


async def clients(rig, gateway):
    options = {"api_key": "none", "max_retries": 0}
    return (
        await rig.enter_async_context(anthropic.AsyncAnthropic(base_url=gateway.url, **options)),
        await rig.enter_async_context(openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", **options)),
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", WHOLE)
async def test_each_apis_usage_is_read_and_its_reply_relayed(rig, path, stream):
    async def whole(request):
        return web.json_response(WHOLE[path])

    worker = await rig.stub()
    worker.reply = streaming(EVENTS[path]) if stream else whole
    gateway = await rig.gateway(worker)
    reply = await gateway.post({**HELLO, "input": "Hello", "stream": stream}, path)
    assert reply.raw == (sse(EVENTS[path]) if stream else json.dumps(WHOLE[path]).encode())
    assert "stream_options" not in worker.received[0].body
    await gateway.until_metric("requests_total", 1, route=path, status=200)
    assert await gateway.metric("reported_prompt_tokens_total") == 30
    assert await gateway.metric("cached_tokens_total") == 16
    assert await gateway.metric("output_tokens_total") == 2


async def test_a_stream_that_breaks_off_raises_in_both_sdks(rig):
    worker = await rig.stub()
    claude, gpt = await clients(rig, await rig.gateway(worker))
    worker.reply = streaming(EVENTS[MESSAGES][:-1])
    with pytest.raises(anthropic.APIError, match="failed mid-reply"):
        [event async for event in await claude.messages.create(**HELLO, stream=True)]
    worker.reply = streaming(EVENTS[RESPONSES][:-1])
    with pytest.raises(openai.APIError, match="failed mid-reply"):
        [event async for event in await gpt.responses.create(input="Hello", stream=True)]


async def test_a_stream_that_opens_with_overload_moves_to_another_worker(rig):
    scripts = [EVENTS[MESSAGES], [{"type": "error", "error": {"type": "overloaded_error"}}]]
    workers = [await rig.stub(), await rig.stub()]
    for worker in workers:
        worker.reply = lambda request: streaming(scripts.pop())(request)
    reply = await (await rig.gateway(*workers)).post({**HELLO, "stream": True}, MESSAGES)
    assert reply.raw == sse(EVENTS[MESSAGES])


async def test_errors_have_each_apis_shape(rig):
    gateway = await rig.gateway(await rig.stub())
    claude, gpt = await clients(rig, gateway)
    with pytest.raises(
        anthropic.BadRequestError, match=r"prompt is too long: 30\d\d tokens > 1792"
    ):
        await claude.messages.create(**HELLO | ask(" word" * 3000))
    with pytest.raises(openai.BadRequestError) as refusal:
        await gpt.responses.create(input=" word" * 3000)
    assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", "input")
    for path, body, kind in [
        (MESSAGES, b"{", "invalid_request_error"),
        (f"{MESSAGES}/count_tokens", {**HELLO, "model": "other"}, "not_found_error"),
        (f"{MESSAGES}/batches", HELLO, "not_found_error"),
    ]:
        reply = await gateway.post(body, path)
        assert (reply.json["type"], reply.error["type"]) == ("error", kind)
    reply = await gateway.post({"input": [{"role": "user", "content": [7]}]}, RESPONSES)
    assert reply.error["message"] == "input[0].content[0] must be an object."


async def chat_text(claude, gpt, messages, stream):
    if not stream:
        reply = await gpt.chat.completions.create(model="stub", messages=messages)
        return reply.choices[0].message.content
    usage = {"stream_options": {"include_usage": True}}
    async with gpt.chat.completions.stream(model="stub", messages=messages, **usage) as events:
        return (await events.get_final_completion()).choices[0].message.content


async def messages_text(claude, gpt, messages, stream):
    if not stream:
        return (await claude.messages.create(**HELLO | {"messages": messages})).content[0].text
    async with claude.messages.stream(**HELLO | {"messages": messages}) as events:
        return await events.get_final_text()


async def responses_text(claude, gpt, messages, stream):
    if not stream:
        return (await gpt.responses.create(model="stub", input=messages)).output_text
    async with gpt.responses.stream(model="stub", input=messages) as events:
        return (await events.get_final_response()).output_text


def wordy():
    turns = [
        (
            {"role": "user", "content": f"Rule {n}:" + " word" * 700},
            {"role": "assistant", "content": "Ok"},
        )
        for n in range(3)
    ]
    return [*(message for turn in turns for message in turn), {"role": "user", "content": "Go."}]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("text_of", [chat_text, messages_text, responses_text])
async def test_a_question_for_the_user_is_an_ordinary_reply(rig, text_of, stream):
    worker = await rig.stub()
    gateway = await rig.gateway(worker, context_budget={"ask_user": True})
    question = await text_of(*await clients(rig, gateway), wordy(), stream)
    assert "2. “Rule 1: word" in question
    assert not worker.received


@pytest.mark.parametrize(
    ("path", "key", "wants_data"),
    [
        (MESSAGES, "messages", {"output_config": {"format": {"schema": {"type": "object"}}}}),
        (RESPONSES, "input", {"text": {"format": {"type": "json_object"}}}),
    ],
)
async def test_the_answer_is_acted_on_and_a_program_is_not_asked(rig, path, key, wants_data):
    worker = await rig.stub()
    worker.reply = quiet
    gateway = await rig.gateway(worker, context_budget={"ask_user": True})
    assert (await gateway.post({key: wordy(), **wants_data}, path)).status == 200
    assert b"was removed" in worker.received.pop().raw
    asked = (await gateway.post({key: wordy()}, path)).json
    said = asked.get("output") or [{"role": "assistant", "content": asked["content"]}]
    await gateway.post({key: [*wordy(), *said, {"role": "user", "content": "2"}]}, path)
    assert [f"Rule {n}".encode() in worker.received[0].raw for n in range(3)] == [True, False, True]
    assert worker.received[0].body[key][-1] == wordy()[-1]
