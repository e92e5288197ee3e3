"""Models whose prompts cannot be rendered in the gateway."""

import json
from itertools import pairwise

import pytest
from aiohttp import web

from budget.errors import InvalidRequestError
from gateway.simulator import conversations
from tests.budget.counting.shapes import SHAPES, chat, say, text
from tests.gateway.apis.shapes import CODEX
from tests.gateway.counting.checks import counting, drift, ids
from tests.support.models import model_folder
from tests.support.rig import ask

NOWHERE = "/models/only-on-the-worker"
ROOTS = pytest.mark.parametrize("root", [None, NOWHERE], ids=["other template", "no tokenizer"])


def calls(workers):
    return sum(len(worker.tokenized) for worker in workers)


def refusal(param, status=400):
    return web.json_response({"error": {"message": "Not this.", "param": param}}, status=status)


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
async def test_cuts_stay_in_steps_and_on_one_worker_with_few_calls(
    rig, start, other, root, monkeypatch
):
    workers = await start(other, 3, root, window=8192)
    # The periodic checks of the count and of the workers' templates would add calls.
    monkeypatch.setattr("gateway.models.counting.counting.CHECK_SECONDS", 10**10)
    gateway, replica = [await rig.gateway(*workers, health_check_seconds=600) for _ in range(2)]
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


async def test_a_request_is_an_error_if_it_is_malformed_or_no_worker_answers(rig, start, other):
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


def as_strict_as_vllm(body):
    messages = body.get("messages", [])
    parts = [part for m in messages if isinstance(m.get("content"), list) for part in m["content"]]
    calls = [call for message in messages for call in message.get("tool_calls", [])]
    is_refused = (
        any(part["type"] != "text" for part in parts)
        or any(message.get("content", "") is None for message in messages)
        or any(len(call["id"]) > 9 for call in calls)
    )
    return refusal(None) if is_refused else None


async def test_agents_are_counted_exactly_by_a_strict_worker(rig, start, other):
    (worker,) = await start(other, root=NOWHERE)
    worker.intercept = as_strict_as_vllm
    gateway = await rig.gateway(worker)
    local = await rig.gateway(await rig.stub(root=model_folder("qwen3")))
    for request in (CODEX, SHAPES["call with null content"]):
        assert await ids(gateway, request) == await ids(local, request)


@pytest.mark.parametrize(("root", "status"), [(None, 400), (NOWHERE, 500)])
async def test_what_tokenize_refuses_is_estimated_cut_and_served(rig, start, other, root, status):
    workers = await start(other, 3, root, window=8192)
    gateway = await rig.gateway(*workers)
    for worker in workers:
        worker.intercept = lambda body: refusal("messages", status) if body.get("tools") else None
    requests = list(next(conversations(seed=1, turns=25)).requests())
    replies = [await gateway.post(request) for request in requests]
    for reply in replies:
        assert reply.headers["x-warmgate-estimated"] == "true"
        assert 0 <= -drift(reply) < reply.json["usage"]["prompt_tokens"]
    assert int(replies[-1].headers["x-warmgate-original-tokens"]) > 8192
    usages = [reply.json["usage"] for reply in replies]
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    assert cached > 0.6 * sum(usage["prompt_tokens"] for usage in usages)


async def test_a_prompt_that_tokenize_refuses_is_estimated(rig, start, other):
    (worker,) = await start(other)
    gateway = await rig.gateway(worker)
    worker.intercept = lambda body: refusal("prompt")
    reply = await gateway.post({"prompt": "Once upon a time"}, "/v1/completions")
    assert (reply.status, reply.headers["x-warmgate-estimated"]) == (200, "true")


@pytest.mark.parametrize("merges", [True, False, None])
async def test_the_worker_says_where_later_system_messages_go(rig, start, other, merges):
    (worker,) = await start(other, root=NOWHERE)
    worker.merges_inline_system = merges
    gateway = await rig.gateway(worker)
    question, later = say("user", "Why?"), say("system", "Now!")
    body = {"system": "Go.", "messages": [question, later], "return_token_ids": True}
    inline = chat(say("system", "Go."), question, later)
    expected = chat(say("system", "Go.Now!"), question) if merges else inline
    report = (await gateway.post(body, "/v1/budget")).json
    assert report["token_ids"] == other.prompt(expected).ids.tolist()
    assert report["exact"] == (merges is not None)


async def test_a_tool_choice_that_tokenize_cannot_take_makes_an_estimate(rig, start, other):
    gateway = await rig.gateway(*await start(other))
    for choice, exact in [("auto", True), ("required", False)]:
        report = await gateway.post(SHAPES["tools"] | {"tool_choice": choice}, "/v1/budget")
        assert report.json["exact"] == exact
