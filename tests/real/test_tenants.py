"""Two tenants in front of a real engine."""

import asyncio

from tests.support.rig import ask
from tests.support.tenants import sent_by, tenancy


async def test_tenants_with_one_prompt_get_their_own_hits_only(rig, engine_pair, tmp_path):
    gateway = await rig.gateway(engine_pair[0], **tenancy(tmp_path, red={"priority": 2}, blue={}))
    request = ask("Both teams send this very prompt. " * 20, max_tokens=1, cache_salt="same")

    async def cached(name):
        reply = await gateway.post(request, headers=sent_by(name))
        return reply.json["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [await cached("red"), await cached("blue")] == [0, 0]
    assert min(await cached("red"), await cached("blue")) >= 128


async def test_a_quiet_tenant_is_served_ahead_of_a_flood(rig, engine_pair, tmp_path):
    limits = {"max_requests_per_worker": 2, "max_queue_seconds": 600}
    gateway = await rig.gateway(
        engine_pair[0], limits=limits, **tenancy(tmp_path, flood={}, quiet={})
    )

    def send(name):
        return asyncio.create_task(gateway.post(ask(max_tokens=4), headers=sent_by(name)))

    flood = [send("flood") for _ in range(200)]
    await asyncio.wait(flood, return_when=asyncio.FIRST_COMPLETED)
    assert (await send("quiet")).status == 200
    assert sum(request.done() for request in flood) < 20
    for request in flood:
        request.cancel()
    await gateway.until_metric("worker_in_flight", 0)
