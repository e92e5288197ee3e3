"""Gateway processes under load, while workers die and hang."""

import asyncio
import json
import random
import resource
import signal
from collections import Counter

import pytest

from tests.real.streaming_worker import CHUNKS, streaming_worker
from tests.support.rig import ask, until
from tests.support.stub_worker import DONE, delta, open_stream

STREAMS = 500


@pytest.fixture(autouse=True)
def many_sockets():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def ending(reply):
    if reply.status != 200:
        return f"lost with a {reply.status}"
    *chunks, last = reply.events
    if last == "[DONE]":
        return "whole" if len(chunks) == CHUNKS + 1 else "replayed or cut short"
    return "ended by an error event" if chunks and "error" in last else "lost in the stream"


async def test_no_request_is_lost_through_a_kill_a_hang_a_reload_and_a_drain(rig, tmp_path):
    workers = [rig.enter_context(streaming_worker()) for _ in range(4)]
    (killed, _), (frozen, _), *_ = workers
    path = tmp_path / "warmgate.yaml"
    settings = {
        "workers": [url for _, url in workers],
        "timeouts": {"stall_seconds": 8},
        "drain_delay_seconds": 5,
    }
    path.write_text(json.dumps(settings))
    (staying, first), (leaving, second) = [await rig.process("--config", path) for _ in range(2)]
    balancer, endings, done = [first, second], Counter(), asyncio.Event()

    async def client(number):
        chance = random.Random(number)
        await asyncio.sleep(chance.uniform(0, 3))
        while not done.is_set():
            request = ask(f"Request {chance.random()}", stream=True)
            endings[ending(await chance.choice(balancer).post(request))] += 1

    async def another_round():
        goal = endings.total() + STREAMS
        await until(lambda: endings.total() >= goal, 120)

    async def unready():
        return (await second.admin("/readyz")).status == 503

    async with asyncio.TaskGroup() as clients:
        for number in range(STREAMS):
            clients.create_task(client(number))
        await another_round()
        killed.kill()
        frozen.send_signal(signal.SIGSTOP)
        path.write_text(json.dumps(settings | {"context_budget": {"reserve_output": 48}}))
        await until(lambda: staying.events("config_reloaded") and leaving.events("config_reloaded"))
        leaving.process.terminate()
        await until(unready)
        balancer.remove(second)
        await until(lambda: staying.events("worker_stalled"), 120)
        await another_round()
        done.set()

    print(dict(endings), "failovers:", await first.metric("failovers_total"))
    assert endings.keys() == {"whole", "ended by an error event"}
    assert await first.metric("failovers_total") > 0
    assert await asyncio.to_thread(leaving.process.wait, 60) == 0
    await first.until_metric("worker_in_flight", 0)
    assert await first.metric("queued_requests") == 0
    assert not staying.events("internal_error") + leaving.events("internal_error")
    frozen.send_signal(signal.SIGCONT)
    await first.until_metric("worker_healthy", 3)


async def test_one_process_holds_two_thousand_streams(rig):
    worker, go_on = await rig.stub(), asyncio.Event()

    async def reply(request):
        stream = await open_stream(request)
        await stream.write(delta("first"))
        await go_on.wait()
        await stream.write(delta("last", "stop") + DONE)
        return stream

    def usual_limit():
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))

    worker.reply = reply
    _, gateway = await rig.process("--worker", worker.url, preexec_fn=usual_limit)
    async with asyncio.timeout(120):
        requests = [ask(f"Request {number}", stream=True) for number in range(2000)]
        streams = await asyncio.gather(*map(gateway.open, requests))
    assert await gateway.metric("worker_in_flight") == worker.open_requests == 2000
    go_on.set()
    bodies = await asyncio.gather(*(stream.read() for stream in streams))
    assert set(bodies) == {delta("first") + delta("last", "stop") + DONE}
    await gateway.until_metric("worker_in_flight", 0)
