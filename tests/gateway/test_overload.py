"""More requests than the workers may have."""

import asyncio
from collections import Counter

from tests.support.rig import ask, until
from tests.support.stub_worker import answer
from tests.support.tenants import sent_by, tenancy


async def gated(rig):
    """A worker that answers one request for each release of the gate."""
    worker, gate = await rig.stub(), asyncio.Semaphore(0)

    async def reply(request):
        await gate.acquire()
        return await answer(request)

    worker.reply = reply
    return worker, gate


def send(gateway, count, name="anyone"):
    posts = (gateway.post(ask(name), headers=sent_by(name)) for _ in range(count))
    return list(map(asyncio.create_task, posts))


def senders(worker):
    return [request.body["messages"][0]["content"] for request in worker.received]


async def finish(gate, requests):
    for _ in requests:
        gate.release()
    return Counter(reply.status for reply in await asyncio.gather(*requests))


async def test_overload_meets_a_bounded_queue_and_then_a_429(rig):
    worker, gate = await gated(rig)
    limits = {"max_requests_per_worker": 2, "max_queued_requests": 3}
    gateway = await rig.gateway(worker, limits=limits)
    requests = send(gateway, 5)
    await gateway.until_metric("queued_requests", 3)
    refused = await gateway.post(ask())
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    await until(lambda: worker.open_requests == 2)
    assert await finish(gate, requests) == {200: 5}


async def test_a_request_leaves_the_queue_with_its_client_or_when_its_time_is_up(rig):
    worker, gate = await gated(rig)
    limits = {"max_requests_per_worker": 1}
    patient = await rig.gateway(worker, limits=limits)
    hasty = await rig.gateway(worker, limits=limits | {"max_queue_seconds": 0.05})
    running = send(patient, 1) + send(hasty, 1)
    await until(lambda: worker.open_requests == 2)
    assert (await hasty.post(ask())).error["code"] == "overloaded"
    (leaving,) = send(patient, 1)
    await patient.until_metric("queued_requests", 1)
    leaving.cancel()
    await patient.until_metric("queued_requests", 0)
    assert await finish(gate, running + send(patient, 1) + send(patient, 1)) == {200: 4}
    assert len(worker.received) == 4


async def test_a_flood_does_not_starve_a_quiet_tenant(rig, tmp_path):
    worker, gate = await gated(rig)
    limits = {"max_requests_per_worker": 4, "max_queued_requests": 10}
    gateway = await rig.gateway(worker, limits=limits, **tenancy(tmp_path, flood={}, quiet={}))
    flood = send(gateway, 40, "flood")
    await gateway.until_metric("requests_total", 26, status=429)
    quiet = send(gateway, 1, "quiet")
    await gateway.until_metric("tenant_requests_total", 27, tenant="flood", status=429)
    gate.release()
    await until(lambda: len(worker.received) == 5)
    assert senders(worker)[-1] == "quiet"
    assert await finish(gate, flood + quiet) == {200: 14, 429: 27}


async def test_requests_that_never_end_leave_slots_for_another_tenant(rig, tmp_path):
    worker, gate = await gated(rig)
    settings = tenancy(tmp_path, flood={}, quiet={})
    gateway = await rig.gateway(worker, limits={"max_requests_per_worker": 34}, **settings)
    requests = send(gateway, 40, "flood")
    await gateway.until_metric("queued_requests", 8)
    requests += send(gateway, 3, "quiet")
    await gateway.until_metric("queued_requests", 9)
    await until(lambda: worker.open_requests == 34)
    assert Counter(senders(worker)) == {"flood": 32, "quiet": 2}
    assert await finish(gate, requests) == {200: 43}


async def test_without_tenants_requests_take_every_slot(rig):
    worker, gate = await gated(rig)
    gateway = await rig.gateway(worker, limits={"max_requests_per_worker": 34})
    requests = send(gateway, 35)
    await until(lambda: worker.open_requests == 34)
    assert await finish(gate, requests) == {200: 35}


async def test_tenants_share_the_places_by_priority(rig, tmp_path):
    worker, gate = await gated(rig)
    settings = tenancy(tmp_path, early={}, gold={"priority": 3}, plain={})
    gateway = await rig.gateway(worker, limits={"max_requests_per_worker": 8}, **settings)
    requests = send(gateway, 8, "early")
    await until(lambda: worker.open_requests == 8)
    requests += send(gateway, 10, "plain") + send(gateway, 10, "gold")
    await gateway.until_metric("queued_requests", 20)
    for _ in range(8):
        gate.release()
    await until(lambda: len(worker.received) == 16)
    assert Counter(senders(worker)[8:]) == {"gold": 6, "plain": 2}
    assert await finish(gate, requests) == {200: 28}


async def test_open_bodies_are_bounded_together(rig):
    worker, gate = await gated(rig)
    gateway = await rig.gateway(worker, limits={"max_open_body_bytes": 10_000})
    large = ask(metadata="x" * 6000)
    first = asyncio.create_task(gateway.post(large))
    await until(lambda: worker.received)
    refused = await gateway.post(large)
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert "max_open_body_bytes" in refused.error["message"]
    gate.release()
    assert (await first).status == 200
    gate.release()
    assert (await gateway.post(ask(metadata="x" * 12_000))).status == 200  # alone, it may pass
