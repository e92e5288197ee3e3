"""Models whose prompts cannot be rendered in the gateway."""

import json
from itertools import pairwise

import pytest
from aiohttp import web

from budget.errors import InvalidRequestError
from gateway.simulator import conversations
from tests.budget.counting.shapes import SHAPES, chat, say, text
from tests.gateway.counting.checks import counting, drift, ids
from tests.support.rig import ask

NOWHERE = "/models/only-on-the-worker"
ROOTS = pytest.mark.parametrize("root", [None, NOWHERE], ids=["other template", "no tokenizer"])


def calls(workers):
    return sum(len(worker.tokenized) for worker in workers)


def refusal(param):
    return web.json_response({"error": {"message": "Not this.", "param": param}}, status=400)


@ROOTS
async def test_every_request_shape_has_the_workers_ids(rig, start, other, root):
    gateway = await rig.gateway(*await start(other, root=root))
    status = await counting(gateway)
    assert (status["method"], status["verified"]) == ("worker", True)
    assert ("no such folder" if root else "tokens here") in status["reason"]
    for name, request in SHAPES.items():
        try:
            expected = other.prompt(request).ids.tolist()
        except InvalidRequestError:
            assert (await gateway.post(request, "/v1/budget")).status == 400, name
        else:
            assert await ids(gateway, request) == expected, name


@ROOTS
async def test_cuts_stay_in_steps_and_on_one_worker_with_few_calls(rig, start, other, root):
    workers = await start(other, 3, root, window=8192)
    gateway, replica = await rig.gateway(*workers), await rig.gateway(*workers)
    requests = list(next(conversations(seed=1, turns=40)).requests())
    await gateway.post(ask())
    replies = []
    for request in requests:
        before = calls(workers)
        replies.append(await gateway.post(request))
        assert calls(workers) - before <= 6
    assert {drift(reply) for reply in replies} == {0}
    assert int(replies[-1].headers["x-warmgate-original-tokens"]) > 2 * 8192
    assert len({reply.headers["x-warmgate-worker"] for reply in replies}) == 1
    usages = [reply.json["usage"] for reply in replies]
    extended = [
        later["prompt_tokens_details"]["cached_tokens"] > 0.9 * earlier["prompt_tokens"]
        for earlier, later in pairwise(usages)
    ]
    assert sum(extended) >= 0.65 * len(extended)
    assert await ids(replica, requests[-1]) == await ids(gateway, requests[-1])


async def test_a_history_too_long_for_the_worker_to_count_is_still_cut(rig, start, other):
    (worker,) = await start(other, root=NOWHERE, window=8192)
    worker.intercept = lambda body: refusal("input_tokens") if len(str(body)) > 50_000 else None
    gateway = await rig.gateway(worker)
    *_, request = next(conversations(seed=1, turns=40)).requests()
    reply = await gateway.post(request)
    assert drift(reply) == 0
    original = int(reply.headers["x-warmgate-original-tokens"])
    assert 0.8 < original / other.prompt(request).tokens < 1.6


async def test_media_is_never_sent_to_be_counted(rig, start, other):
    (worker,) = await start(other)
    gateway = await rig.gateway(worker, media_tokens=500)

    def about(url):
        return chat(say("user", [text("What?"), {"type": "image_url", "image_url": {"url": url}}]))

    first = await ids(gateway, about(f"{worker.url}/a.png"))
    assert first == await ids(gateway, about(f"{worker.url}/a.png"))
    assert first[:40] != (await ids(gateway, about(f"{worker.url}/b.png")))[:40]
    assert len(first) - len(await ids(gateway, ask("What?"))) in range(490, 510)
    assert ".png" not in json.dumps(worker.tokenized)
    assert not (await gateway.post(about("data:,a"), "/v1/budget")).json["exact"]


async def test_a_batch_of_completions_makes_few_calls(rig, start, other):
    (worker,) = await start(other, root=NOWHERE)
    gateway = await rig.gateway(worker)
    assert drift(await gateway.post({"prompt": "Once upon a time"}, "/v1/completions")) == 0
    before = calls([worker])
    reply = await gateway.post({"prompt": [f"Story {n}" for n in range(200)]}, "/v1/completions")
    assert reply.headers["x-warmgate-estimated"] == "true"
    assert calls([worker]) - before <= 8


async def test_a_worker_that_takes_no_kwargs_is_asked_without_them(rig, start, other):
    (worker,) = await start(other)
    worker.intercept = lambda b: refusal("chat_template") if "chat_template_kwargs" in b else None
    request = ask(reasoning_effort="none")
    assert await ids(await rig.gateway(worker), request) == other.prompt(request).ids.tolist()


async def test_a_failure_to_count_is_an_error_and_never_a_guess(rig, start, other):
    workers = await start(other, 2)
    gateway = await rig.gateway(*workers)
    bad = await gateway.post({"messages": [{"role": "user", "content": 5}]})
    assert (bad.status, bad.error["param"]) == (400, "messages[0].content")
    workers[0].intercept = lambda body: web.Response(status=500)
    assert {drift(await gateway.post(ask(f"Hello {n}"))) for n in range(6)} == {0}
    workers[1].intercept = workers[0].intercept
    reply = await gateway.post(ask())
    assert reply.status == 503
    assert "/tokenize answered 500" in reply.error["message"]
    workers[0].intercept = lambda body: refusal("messages")
    reply = await gateway.post(ask())
    assert reply.status == 400
    assert "Not this." in reply.error["message"]
