"""A worker that takes four images, as vLLM does with `--limit-mm-per-prompt`."""

import json

import pytest
from aiohttp import web

from gateway.models.media_limits import KEPT_SECONDS, MediaLimits
from gateway.request.outcome import HttpReply
from tests.gateway.apis.forms import MESSAGES, RESPONSES, quiet, strings
from tests.support.rig import CHAT
from tests.support.stub_worker import refuse

REFUSAL = "At most 4 image(s) may be provided in one prompt. (parameter=image)"
RECORD = "[An image was removed.]"
IMAGES = {
    CHAT: lambda url: {"type": "image_url", "image_url": {"url": url}},
    MESSAGES: lambda url: {"type": "image", "source": {"type": "url", "url": url}},
    RESPONSES: lambda url: {"type": "input_image", "image_url": url, "detail": "auto"},
}


def image(path, number):
    return IMAGES[path](f"data:image/png;base64,{number}")


def shown(body):
    return [int(text.split(",")[1]) for text in strings(body) if text.startswith("data:")]


def conversation(path, *turns):
    messages = []
    for numbers in turns:
        images = [image(path, number) for number in numbers]
        messages += [{"role": "user", "content": images}, {"role": "assistant", "content": "Ok."}]
    return {"input" if path == RESPONSES else "messages": messages[:-1]}


async def takes_four(request):
    too_many = len(shown(await request.json())) > 4
    return await (refuse(400, REFUSAL) if too_many else quiet)(request)


@pytest.fixture
async def served(rig):
    worker = await rig.stub(window=4096)
    worker.reply = takes_four
    return worker, await rig.gateway(worker, media_tokens=16)


@pytest.mark.parametrize("path", IMAGES)
async def test_the_oldest_images_go_in_steps_and_leave_records(served, path):
    (worker, gateway), forwarded = served, []
    for turns in range(4, 9):
        reply = await gateway.post(conversation(path, *([n] for n in range(turns))), path)
        assert reply.status == 200
        forwarded.append(shown(sent := worker.received[-1].body))
        assert list(strings(sent)).count(RECORD) == turns - len(forwarded[-1])
    assert forwarded == [[0, 1, 2, 3], [3, 4], [3, 4, 5], [3, 4, 5, 6], [6, 7]]
    assert len(worker.received) == len(forwarded) + 1


async def test_screenshots_in_tool_results_go_and_the_results_stay(served):
    (worker, gateway), messages = served, [{"role": "user", "content": "Buy a ticket."}]
    for n in range(6):
        call = {"type": "tool_use", "id": f"c{n}", "name": "look", "input": {}}
        content = [{"type": "text", "text": f"Screen {n}"}, image(MESSAGES, n)]
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": content}
        messages += [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]
    assert (await gateway.post({"messages": messages}, MESSAGES)).status == 200
    texts = list(strings(sent := worker.received[-1].body))
    assert (shown(sent), texts.count(RECORD)) == ([3, 4, 5], 3)
    assert all(f"Screen {n}" in texts for n in range(6))


@pytest.mark.parametrize(("mode", "newest"), [("trim", range(1, 6)), ("reject", range(1, 5))])
async def test_the_error_names_the_limit_if_no_image_may_go(served, mode, newest):
    worker, gateway = served
    reply = await gateway.post(conversation(CHAT, [0], newest), headers={"x-warmgate-mode": mode})
    assert (reply.status, reply.error["message"]) == (400, REFUSAL)
    assert set(newest) <= set(shown(worker.received[-1].body))


async def test_an_error_that_quotes_the_client_sets_no_limit(served):
    worker, gateway = served

    async def quoting(request):
        return web.json_response({"error": {"message": f"Bad value: {REFUSAL}"}}, status=400)

    worker.reply = quoting
    await gateway.post(conversation(CHAT, *([n] for n in range(6))))
    assert [len(shown(received.body)) for received in worker.received] == [6]


def test_a_limit_is_forgotten_so_that_a_higher_one_can_take_effect():
    limits, body = MediaLimits(), json.dumps({"error": {"message": REFUSAL}}).encode()
    assert limits.learn(HttpReply(400, {}, body), now=0)
    assert (limits.current(1), limits.current(KEPT_SECONDS)) == ({"image": 4}, {})
