"""Workers that pass their health check and say nothing."""

import asyncio

from tests.support.rig import ask, until
from tests.support.stub_worker import DONE, answer, delta, drop, hang, open_stream, refuse

STALL = {"timeouts": {"stall_seconds": 1}}


def probes(worker):
    return sum(request.path == "/v1/completions" for request in worker.received)


async def test_a_stalled_worker_hands_its_requests_on_and_comes_back_by_probing(rig):
    stalled, good = await rig.stub(), await rig.stub()
    stalled.reply = hang
    gateway = await rig.gateway(stalled, good, routing={"policy": "round_robin"}, **STALL)
    replies = await asyncio.gather(*(gateway.post(ask(f"{n}")) for n in range(4)))
    assert {reply.headers["x-warmgate-worker"] for reply in replies} == {good.url}
    assert await gateway.metric("failovers_total") == 2
    assert await gateway.metric("worker_healthy", worker=stalled.url) == 0
    stalled.reply = answer
    await gateway.until_metric("worker_healthy", 2)


async def test_a_stream_on_a_stalled_worker_ends_in_an_error_event(rig):
    async def stall_midway(request):
        if (await request.json()).get("stream"):
            await (await open_stream(request)).write(delta("half"))
        await hang(request)

    worker = await rig.stub()
    worker.reply = stall_midway
    gateway = await rig.gateway(worker, **STALL)
    first, last = (await gateway.post(ask(stream=True))).events
    assert first["choices"][0]["delta"]["content"] == "half"
    assert last["error"]["code"] == "worker_failed"


async def test_one_slow_request_ejects_no_worker(rig):
    async def slow_chat(request):
        if request.path == "/v1/completions":
            return await refuse(400)(request)
        await until(lambda: probes(worker) >= 2)
        return await answer(request)

    worker = await rig.stub()
    worker.reply = slow_chat
    gateway = await rig.gateway(worker, **STALL)
    assert (await gateway.post(ask())).status == 200
    assert await gateway.metric("failovers_total") == 0


async def test_a_worker_whose_counters_move_is_not_even_probed(rig):
    async def busy(request):
        for tokens in range(100):
            worker.metrics = f"vllm:generation_tokens_total {tokens}\n"
            await asyncio.sleep(0.025)
        return await answer(request)

    worker = await rig.stub()
    worker.reply = busy
    gateway = await rig.gateway(worker, timeouts={"stall_seconds": 2})
    assert (await gateway.post(ask())).status == 200
    assert probes(worker) == 0


async def test_a_last_try_avoids_a_worker_that_has_gone_silent(rig):
    workers = [await rig.stub() for _ in range(3)]
    script = [hang, drop, answer]

    async def reply(request):
        return await script.pop(0)(request)

    for worker in workers:
        worker.reply = reply
    gateway = await rig.gateway(*workers, routing={"policy": "round_robin"})
    stuck = asyncio.create_task(gateway.post(ask()))
    await until(lambda: len(script) == 2)
    (silent,) = (worker for worker in workers if worker.received)
    assert (await gateway.post(ask("Something else"))).status == 200
    assert len(silent.received) == 1
    stuck.cancel()
    await until(lambda: not silent.open_requests)


async def test_heartbeats_keep_a_silent_stream_open_and_it_can_still_move(rig):
    workers, heard = [await rig.stub(), await rig.stub()], asyncio.Event()

    async def reply(request):
        first = not heard.is_set()
        await heard.wait()
        return await (drop if first else answer)(request)

    for worker in workers:
        worker.reply = reply
    gateway = await rig.gateway(*workers, heartbeat_seconds=0.05)
    async with gateway.open(ask(stream=True)) as stream:
        assert await stream.content.readuntil(b"\n\n") == b": waiting\n\n"
        await until(lambda: any(worker.received for worker in workers))
        heard.set()
        rest = await stream.read()
    assert rest.replace(b": waiting\n\n", b"") == delta("ok", "stop") + DONE
    assert await gateway.metric("failovers_total") == 1


async def test_a_refusal_after_a_heartbeat_becomes_an_error_event(rig):
    worker, heard = await rig.stub(), asyncio.Event()

    async def reply(request):
        await heard.wait()
        return await refuse(400, "Too hot")(request)

    worker.reply = reply
    gateway = await rig.gateway(worker, heartbeat_seconds=0.05)
    async with gateway.open(ask(stream=True)) as stream:
        heard.set()
        rest = await stream.read()
    assert b'data: {"error":{"message":"The worker answered 400' in rest
    assert b"Too hot" in rest


async def test_a_worker_that_fails_everything_is_ejected_and_a_busy_one_is_not(rig):
    broken, busy = await rig.stub(), await rig.stub()
    broken.reply, busy.reply = refuse(500), refuse(503)
    gateway = await rig.gateway(broken, busy, **STALL)
    await gateway.post(ask())
    await gateway.until_metric("worker_healthy", 0, worker=broken.url)
    assert (await gateway.metric("worker_healthy", worker=busy.url), probes(busy)) == (1, 0)
    broken.reply = answer
    await gateway.until_metric("worker_healthy", 2)
