"""Real workers that render otherwise than the gateway would, and a gateway with no config."""

from datetime import UTC, datetime

import pytest

from tests.budget.counting.shapes import SHAPES, chat, say
from tests.gateway.counting.checks import counting, drift, ids
from tests.real.vllm import engine, renderer
from tests.support.models import SMOLLM2, template_path
from tests.support.rig import ask

QWEN3 = template_path("qwen3")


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
        headers = {"Content-Type": "application/json"}
        rendered = await direct.post(ask(max_tokens=1), "/v1/chat/completions/render", headers)
        assert rendered.status == 200, rendered.raw
        assert await ids(gateway, ask()) == rendered.json["token_ids"]
