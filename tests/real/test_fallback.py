"""Fallback, with real engines and with replicas on a real Valkey."""

import asyncio
import os
import signal

from tests.gateway.test_fallback import served_by
from tests.real.replicas import Store
from tests.real.test_replicas import in_turns, replicas
from tests.real.vllm import engine
from tests.support.agent_run import APIS, agent_request
from tests.support.models import SMOLLM2
from tests.support.rig import CHAT, until
from tests.support.stub_worker import answer, refuse

SMALL_WINDOW = 1024
SMALL = ("--served-model-name", "small", "--max-model-len", str(SMALL_WINDOW))
LARGE = ("--served-model-name", "large")


async def test_agents_outlive_their_model_and_go_back_at_the_next_question(rig):
    def start(*flags, port=None):
        return asyncio.to_thread(rig.enter_context, engine(*flags, port=port))

    large, small = await asyncio.gather(start(*LARGE), start(*SMALL))
    gateway = await rig.gateway(
        large,
        small,
        tokenizer=SMOLLM2,
        models={"large": {"fallback": ["small"]}},
        health_check_seconds=1,
    )

    async def turn(steps, **options):
        """One request of six agents: each API, streamed and not."""
        runs = [(path, stream) for path in APIS for stream in (False, True)]
        replies = await asyncio.gather(
            *(
                gateway.post(
                    agent_request(path, "large", steps, **options) | {"stream": stream},
                    path,
                    {"x-session-id": f"{path} {stream}"},
                )
                for path, stream in runs
            )
        )
        for reply in replies:
            model = served_by(reply)[0].encode()
            assert b'"model":"%b"' % model in reply.raw
            assert not any("error" in event and event["error"] for event in reply.events)
            sent, forwarded = (
                int(reply.headers[f"x-warmgate-{kind}-tokens"]) for kind in ("original", "prompt")
            )
            assert sent > SMALL_WINDOW
            assert forwarded == sent if model == b"large" else forwarded < SMALL_WINDOW
        return {served_by(reply) for reply in replies}

    async def all_are_on_the_engine():
        return await gateway.metric("worker_in_flight", model="large") == 6

    assert await turn(4) == {("large", None)}
    os.killpg(large.process.pid, signal.SIGSTOP)  # so that it dies with every request unanswered
    caught = asyncio.create_task(turn(5))
    await until(all_are_on_the_engine)
    os.killpg(large.process.pid, signal.SIGKILL)
    assert {model for model, _ in await caught} == {"small"}
    assert await turn(6) == {("small", "tool_loop")}

    await start(*LARGE, port=large.port)
    await gateway.until_metric("healthy_workers", 1, model="large")
    assert await turn(7) == {("small", "tool_loop")}
    assert await turn(7, question_after=7) == {("large", None)}
    assert await turn(8, question_after=7) == {("large", None)}
    assert await gateway.metric("requests_total") == await gateway.metric(
        "requests_total", status=200
    )


async def test_replicas_keep_a_tool_loop_on_its_fallback_and_go_back_together(rig, tmp_path):
    large, small = await rig.stub(model="large"), await rig.stub(model="small")
    store = rig.enter_context(Store(tmp_path))
    clients = await replicas(rig, store, large, small, models={"large": {"fallback": ["small"]}})
    large.reply = refuse(503)
    await in_turns(clients, [agent_request(CHAT, "large", 1)])
    large.reply = answer
    runs = [(2, None), (3, None), (3, 3), (4, 3)]
    bodies = [agent_request(CHAT, "large", steps, question_after=asked) for steps, asked in runs]
    replies = await in_turns(clients[::-1], bodies)
    assert list(map(served_by, replies)) == [("small", "tool_loop")] * 2 + [("large", None)] * 2
