"""How the gateway learns whether its own count is the workers'."""

import time
from datetime import timedelta, timezone

import pytest
from aiohttp import web

from budget.counting import ChatTokenizer
from gateway.models.counting import agreement
from tests.budget.counting.shapes import chat, say, text
from tests.gateway.counting.checks import counting, drift, ids, until_counting
from tests.support.models import model_folder, template_path
from tests.support.rig import ask, until

QWEN = template_path("qwen2_5").read_text()
EAST, WEST = timezone(timedelta(hours=14)), timezone(timedelta(hours=-12))  # never on one date


async def test_agreeing_workers_are_asked_only_about_three_probes(rig, start):
    workers = await start(await rig.tokenizer(), 4)
    gateway = await rig.gateway(*workers)
    assert {drift(await gateway.post(ask(f"Hello {n}"))) for n in range(8)} == {0}
    status = await counting(gateway)
    assert (status["method"], status["verified"], status["reason"]) == ("local", True, None)
    await until(lambda: all(len(worker.tokenized) >= 3 for worker in workers))
    assert len({str(body) for worker in workers for body in worker.tokenized}) == 3
    # One check of the count, and a comparison of the workers as each further one comes up.
    assert sum(len(worker.tokenized) for worker in workers) <= 3 * (1 + 2 + 3 + 4)


async def test_a_worker_that_cannot_tokenize_leaves_the_count_unverified(rig):
    status = await counting(await rig.gateway(await rig.stub()))
    assert (status["method"], status["verified"]) == ("local", False)
    assert "/tokenize answered 404" in status["reason"]


async def test_a_template_that_changes_later_shows_in_the_first_reply(rig, start, other):
    (worker,) = await start(await rig.tokenizer())
    gateway = await rig.gateway(worker)
    worker.renders.tokenizer = other
    assert drift(await gateway.post(ask())) != 0
    await until_counting(gateway, method="worker")
    assert drift(await gateway.post(ask())) == 0


async def test_a_difference_in_a_rare_kind_of_request_is_found_too(rig, start):
    template = "{% for d in documents or [] %}{{ d.text }}{% endfor %}" + QWEN
    (worker,) = await start(ChatTokenizer.load(model_folder(), chat_template=template))
    gateway = await rig.gateway(worker)
    assert (await counting(gateway))["method"] == "local"
    request = ask(documents=[{"text": "Only the worker renders this."}])
    assert drift(await gateway.post(request)) > 0
    await until_counting(gateway, method="worker")
    assert drift(await gateway.post(request)) == 0


async def test_drift_that_the_workers_own_count_shares_changes_nothing(rig, start, other):
    usual = await rig.tokenizer()
    (worker,) = await start(other)
    worker.intercept = lambda body: web.json_response({"tokens": usual.prompt(body).ids.tolist()})
    gateway = await rig.gateway(worker)
    assert all([drift(await gateway.post(ask())) for _ in range(20)])
    await until_counting(gateway, method="local", verified=False)
    assert "tokens from the count" in (await counting(gateway))["reason"]
    assert len(worker.tokenized) < 20


async def test_the_status_shows_what_media_really_costs(rig, start):
    gateway = await rig.gateway(*await start(await rig.tokenizer()), media_tokens=100)
    image = {"type": "image_url", "image_url": {"url": "data:,a"}}
    reply = await gateway.post(chat(say("user", [text("Which?"), image, image])))
    assert reply.headers["x-warmgate-estimated"] == "true"
    await until_counting(gateway, method="local", verified=True, observed_media_tokens=1024)


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    path = tmp_path_factory.mktemp("dated") / "template.jinja"
    path.write_text("{{ strftime_now('%A %d %B %Y') }}" + QWEN)
    return path, ChatTokenizer.load(model_folder(), chat_template=path.read_text())


@pytest.mark.parametrize(("before", "after"), [(WEST, EAST), (EAST, WEST)])
async def test_the_date_is_the_workers_in_any_zone_and_past_its_midnight(
    rig, start, dated, monkeypatch, before, after
):
    path, tokenizer = dated
    (worker,) = await start(tokenizer.in_zone(before))
    gateway = await rig.gateway(worker, chat_template=path)
    assert await ids(gateway, ask()) == tokenizer.in_zone(before).prompt(ask()).ids.tolist()
    assert (await counting(gateway))["method"] == "local"

    class NextQuarterHour:
        time = staticmethod(lambda: time.time() + 15 * 60)

    monkeypatch.setattr(agreement, "time", NextQuarterHour)
    worker.renders.tokenizer = tokenizer.in_zone(after)
    assert await ids(gateway, ask()) == tokenizer.in_zone(after).prompt(ask()).ids.tolist()
