"""Real workers that render otherwise than the gateway would, and a gateway with no config."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gateway.simulator import conversations
from tests.budget.counting.shapes import SHAPES, chat, say
from tests.gateway.apis import shapes
from tests.gateway.apis.forms import FORMS, MESSAGES, RESPONSES
from tests.gateway.counting.checks import counting, drift, ids
from tests.real.vllm import engine, renderer, renderer_file
from tests.support.models import SMOLLM2, model_folder, template_path
from tests.support.rig import CHAT, ask

QWEN3 = template_path("qwen3")
JSON = {"Content-Type": "application/json"}
LATER_SYSTEM = shapes.MESSAGES["later system"]


async def test_an_engine_with_another_template_is_counted_exactly(rig):
    with engine("--chat-template", str(QWEN3), "--max-model-len", "1024") as worker:
        gateway = await rig.gateway(worker, health_check_seconds=1)
        assert (await counting(gateway))["method"] == "worker"

        served = 0
        for name, request in SHAPES.items():
            reply = await gateway.post(request | {"max_tokens": 1, "return_token_ids": True})
            if reply.status == 200:
                assert reply.json["prompt_token_ids"] == await ids(gateway, request), name
                served += 1
        assert served > len(SHAPES) * 0.75

        for path, body in [(RESPONSES, shapes.CODEX), (MESSAGES, LATER_SYSTEM)]:
            limits = {"model": SMOLLM2, "max_tokens": 1, "max_output_tokens": 1}
            reply = await gateway.post(body | limits, path)
            assert (reply.status, reply.headers.get("x-warmgate-estimated")) == (200, None)
            usage = reply.json["usage"]
            parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
            tokens = sum(usage.get(name) or 0 for name in parts)
            assert int(reply.headers["x-warmgate-prompt-tokens"]) == tokens

        messages, hits = [say("user", "Find out why order 77120 was charged twice.")], 0
        for turn in range(10):
            lines = (f"payment P{turn}{line} of order {turn * 131 + line}" for line in range(8))
            output = "<output>\n" + "\n".join(lines) + "\n</output>"
            messages += say("assistant", "Next."), say("user", output)
            reply = await gateway.post(chat(*messages, max_tokens=1))
            assert drift(reply) == 0
            usage = reply.json["usage"]
            hits += usage["prompt_tokens_details"]["cached_tokens"] > usage["prompt_tokens"] / 2
        assert int(reply.headers["x-warmgate-original-tokens"]) > 1024
        assert hits >= 5


def mistral_folder(folder):
    """A model with a Mistral tokenizer from before v13, which takes only short call ids."""
    shutil.copy(renderer_file("mistral_common/data/tekken_240911.json"), folder / "tekken.json")
    config = json.loads(Path(model_folder(), "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": 131072}))
    return str(folder)


def only_calls(message):
    """Such a tokenizer takes no text beside a call."""
    return message | {"content": None} if message.get("tool_calls") else message


async def with_count_tokens(rig, direct):
    """The URL of a renderer that also has an engine's `count_tokens` route."""

    async def forward(request):
        if request.path == f"{MESSAGES}/count_tokens":
            body = await request.json() | {"max_tokens": 1}
            rendered = await direct.post(body, f"{MESSAGES}/render", JSON)
            return web.json_response({"input_tokens": len(rendered.json["token_ids"])})
        url, data = direct.url + request.path, await request.read()
        reply = await direct.request(request.method, url, data=data, headers=JSON)
        return web.Response(status=reply.status, body=reply.raw)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", forward)
    return f"http://127.0.0.1:{(await rig.enter_async_context(TestServer(app))).port}"


@pytest.mark.parametrize("mode", ["deepseek_v41", "mistral"])
async def test_agents_on_a_model_without_jinja_are_counted_exactly(rig, tmp_path, mode):
    folder = mistral_folder(tmp_path) if mode == "mistral" else model_folder()
    flags = ("--tokenizer-mode", mode, "--served-model-name", "stub", "--max-model-len", "8192")
    worker = rig.enter_context(renderer(folder, *flags))
    direct = await rig.client(worker.url, None)
    gateway = await rig.gateway(await with_count_tokens(rig, direct), health_check_seconds=1)
    assert (await counting(gateway))["method"] == "worker"
    turns = next(conversations(seed=3, turns=4)).requests()
    loop = [turn | {"model": "stub"} for turn in turns]
    if mode == "mistral":
        loop = [turn | {"messages": list(map(only_calls, turn["messages"]))} for turn in loop]
    cases = [(RESPONSES, shapes.CODEX), (MESSAGES, LATER_SYSTEM)]
    long_ids = json.dumps(SHAPES["call with null content"]).replace("call0", "chatcmpl-tool-call0")
    cases += [(CHAT, json.loads(long_ids))]
    cases += [(path, form(turn)) for turn in loop for path, form in FORMS.items()]
    if mode == "mistral":  # vLLM itself refuses `input_text` for these tokenizers
        cases = [(path, given) for path, given in cases if path != RESPONSES]
    for path, given in cases:
        body = given | {"model": "stub", "max_tokens": 1}
        theirs = await direct.post(body, f"{path}/render", JSON)
        assert theirs.status == 200, theirs.raw
        ours = await gateway.post(body | {"return_token_ids": True}, "/v1/budget")
        assert ours.status == 200, ours.raw
        assert ours.json["exact"], (path, body)
        assert ours.json["token_ids"] == theirs.json["token_ids"], (path, body)


@pytest.fixture
def on_another_date(monkeypatch):
    """For the processes that a test starts. In POSIX, a zone to the west has a plus sign."""
    west = datetime.now(UTC).hour < 11
    monkeypatch.setenv("TZ", "WEST+12" if west else "EAST-14")


async def test_a_worker_on_another_date_is_still_counted_locally(rig, tmp_path, on_another_date):
    template = tmp_path / "dated.jinja"
    template.write_text("{{ strftime_now('%A %d %B %Y') }}" + QWEN3.read_text())
    with renderer(SMOLLM2, "--chat-template", str(template)) as worker:
        gateway = await rig.gateway(worker, chat_template=template, health_check_seconds=1)
        status = await counting(gateway)
        assert (status["method"], status["verified"]) == ("local", True)
        direct = await rig.client(worker.url, worker.url)
        rendered = await direct.post(ask(max_tokens=1), "/v1/chat/completions/render", JSON)
        assert rendered.status == 200, rendered.raw
        assert await ids(gateway, ask()) == rendered.json["token_ids"]
