"""A worker that counts more than the gateway has estimated, and refuses what is too long."""

from itertools import pairwise

import pytest
from aiohttp import web

from gateway.models.counting.media_sizes import MAX_CONVERSATIONS, MediaSizes
from tests.budget.chats import counter, prose
from tests.gateway.apis.forms import MESSAGES, RESPONSES, strings
from tests.gateway.apis.test_media_limits import IMAGES, image, shown
from tests.support.rig import CHAT, ask
from tests.support.stub_worker import refuse
from tests.support.tenants import sent_by, tenancy

WINDOW, IMAGE_TOKENS = 32_768, 2691
COUNT = "x-warmgate-prompt-tokens"
REFUSALS = (
    "Input length (32769) exceeds model's maximum context length (32768).",
    "The engine prompt length 32769 exceeds the max_model_len 32768. Please reduce prompt.",
    "This model's maximum context length is 32768 tokens. However, your prompt contains at least",
    "The decoder prompt (length 32769) is longer than the maximum model length of 32768.",
    "max_tokens must be at least 1, got 0.",
)


class Model:
    """Its refusals give only a lower bound of the length, as vLLM's may."""

    def __init__(self):
        self.image_tokens, self.hidden_tokens, self.refusal = IMAGE_TOKENS, 0, REFUSALS[0]
        self.refused, self.served = 0, []

    async def __call__(self, request):
        body = await request.json()
        words = [text for text in strings(body) if " " in text]
        tokens = 40 + sum(map(counter().count, words)) + self.hidden_tokens
        if (tokens := tokens + len(shown(body)) * self.image_tokens) >= WINDOW:
            self.refused += 1
            return await refuse(400, self.refusal)(request)
        self.served.append(shown(body))
        usage = {"prompt_tokens": tokens, "input_tokens": tokens, "output_tokens": 1}
        return web.json_response({"usage": usage})


def screenshots(path, turns, task="Buy a ticket."):
    kind = "input_text" if path == RESPONSES else "text"
    messages = [{"role": "user", "content": task}]
    for n in range(turns):
        screen = [{"type": kind, "text": f"Screen {n}"}, image(path, n)]
        if path == MESSAGES:
            reply = [{"type": "tool_use", "id": f"c{n}", "name": "look", "input": {}}]
            screen = [{"type": "tool_result", "tool_use_id": f"c{n}", "content": screen}]
        else:
            reply = f"I click button {n}."
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": screen}]
    return {"input" if path == RESPONSES else "messages": messages}


@pytest.fixture
def start(rig):
    async def started(**settings):
        worker = await rig.stub(window=WINDOW)
        worker.reply = Model()
        return worker.reply, await rig.gateway(worker, **settings)

    return started


@pytest.mark.parametrize("path", IMAGES)
async def test_a_screenshot_agent_is_never_refused_and_its_cut_moves_in_steps(start, path):
    model, gateway = await start()
    for turns in range(1, 41):
        reply = await gateway.post(screenshots(path, turns), path)
        assert (reply.status, model.served[-1][-1]) == (200, turns - 1)
    assert model.refused == 0
    assert int(reply.headers[COUNT]) >= reply.json["usage"]["prompt_tokens"]
    assert sum(new[:-1] != old for old, new in pairwise(model.served)) <= 10


@pytest.mark.parametrize("image_tokens", [IMAGE_TOKENS, 12_000])
@pytest.mark.parametrize("path", IMAGES)
async def test_a_new_replica_cuts_further_and_then_knows_the_size(start, path, image_tokens):
    model, gateway = await start()
    model.image_tokens = image_tokens
    assert (await gateway.post(screenshots(path, 24), path)).status == 200
    assert 1 <= (refused := model.refused) <= 5
    for turns in range(25, 31):
        assert (await gateway.post(screenshots(path, turns), path)).status == 200
        assert model.served[-1][-1] == turns - 1
    assert model.refused == refused


@pytest.mark.parametrize("refusal", REFUSALS)
async def test_an_estimate_without_media_is_cut_further_too(start, refusal):
    model, gateway = await start()
    model.hidden_tokens, model.refusal = 9000, refusal
    items = [{"role": "user", "content": "Go."}, {"type": "new_kind_of_call"}]
    for n in range(12):
        items += [
            {"role": "assistant", "content": prose(2000, n)},
            {"role": "user", "content": "On."},
        ]
    assert (await gateway.post({"input": items}, RESPONSES)).status == 200
    assert model.refused == 1


async def test_a_request_that_is_cut_further_costs_its_tenant_what_was_served(start, tmp_path):
    model, gateway = await start(**tenancy(tmp_path, red={"tokens_per_minute": 1000}))
    model.image_tokens = 1500
    reply = await gateway.post(screenshots(CHAT, 27), headers=sent_by("red"))
    assert (reply.status, bool(model.refused)) == (200, True)
    served_tokens = reply.json["usage"]["prompt_tokens"]
    await gateway.until_metric("tenant_tokens_total", served_tokens, kind="prompt")
    refusal = await gateway.post(ask(), headers=sent_by("red"))
    debt_seconds = 60 * served_tokens / 1000 - 60
    assert int(refusal.headers["Retry-After"]) == pytest.approx(debt_seconds, abs=45)


async def test_the_worker_s_error_stands_if_no_cut_can_help(start):
    model, gateway = await start()
    model.hidden_tokens = WINDOW
    for body, headers, calls in (
        (ask(), {}, [1]),
        (ask([image(CHAT, 0)]), {}, [1]),
        (screenshots(CHAT, 27), {"x-warmgate-mode": "reject"}, [1]),
        (screenshots(CHAT, 27), {}, range(2, 7)),
    ):
        model.refused = 0
        reply = await gateway.post(body, headers=headers)
        assert (reply.status, reply.error["message"]) == (400, REFUSALS[0])
        assert model.refused in calls


@pytest.mark.parametrize("path", IMAGES)
async def test_a_size_that_was_rounded_up_refuses_nothing(start, path):
    model, gateway = await start(context_budget={"mode": "reject"})
    for turns in (1, 10):
        assert (await gateway.post(screenshots(path, turns), path)).status == 200
    assert len(model.served[-1]) == 10


async def test_a_size_reaches_no_other_tenant_and_no_conversation_that_has_its_own(start, tmp_path):
    model, gateway = await start(**tenancy(tmp_path, red={}, blue={}))

    async def size(tenant, task, image_tokens):
        model.image_tokens = image_tokens
        reply = await gateway.post(screenshots(CHAT, 1, task), headers=sent_by(tenant))
        return int(reply.headers[COUNT]) // 128 * 128

    assert [await size("red", "Film", 20_000) for _ in range(2)] == [1024, 24_576]
    assert await size("blue", "Film", 1000) == 1024
    assert [await size("red", "Icon", 250) for _ in range(2)] == [WINDOW // 8, 256]
    assert await size("red", "Film", 20_000) == 24_576
    assert await size("blue", "Film", 1000) == 1024


def test_a_size_stays_while_usage_varies_and_old_conversations_are_forgotten():
    sizes, seen = MediaSizes(1024), []
    for tokens in (1030, 600, 2691, 3200, 1600, 1500):
        sizes.learn("", sizes.estimate("", -1, WINDOW), tokens)
        seen.append(sizes.estimate("", -1, WINDOW).tokens)
    assert seen == [1024, 1024, 3072, 3072, 3072, 1536]
    for conversation in range(MAX_CONVERSATIONS):
        sizes.learn("", sizes.estimate("", conversation, WINDOW), 500)
    assert sizes.estimate("", -1, WINDOW).tokens == 512
