"""What the gateway says about an outage, a fallback, an odd worker and a weighted alias."""

import pytest
from aiohttp import web

from tests.gateway.test_reload import publish
from tests.support.agent_run import agent_request
from tests.support.rig import CHAT, ask, until
from tests.support.stub_worker import StubWorker, refuse

MODELS = {"large": {"fallback": ["small"]}}


async def health(gateway):
    return (await gateway.status())["health"]


async def until_state(gateway, state):
    async def reached():
        return (await health(gateway))["state"] == state

    await until(reached)


async def test_misses_after_a_cordon_have_their_own_cause_and_no_advice(rig):
    gateway = await rig.gateway(*await rig.simulated(2, window=8192))

    async def turn(steps):
        requests = (agent_request(CHAT, "simulated", steps, f"Task {n}") for n in range(24))
        return [(await gateway.post(r)).headers["x-warmgate-worker"] for r in requests]

    workers = await turn(4)
    before = (await gateway.status())["models"]["simulated"]["miss_causes"]
    busier = max(workers, key=workers.count)
    cordon = await gateway.request(
        "POST", f"{gateway.admin_url}/workers/cordon", json={"url": busier}
    )
    assert cordon.status == 200
    await turn(5)
    model = (await gateway.status())["models"]["simulated"]
    assert model["miss_causes"]["worker_loss"] > 1000 * workers.count(busier)
    assert model["miss_causes"]["eviction"] == 0
    assert model["miss_causes"]["routed_elsewhere"] == before["routed_elsewhere"]
    assert "eviction" not in [advice["topic"] for advice in model["advice"]]


async def test_a_miss_is_a_loss_only_once_after_a_restart(rig):
    worker = await rig.stub(window=8192)  # it never reports more than 16 cached tokens
    gateway = await rig.gateway(worker)

    async def cause(steps):
        reply = await gateway.post(agent_request(CHAT, "stub", steps))
        return (await gateway.admin(f"/requests/{reply.headers['x-request-id']}")).json[
            "miss_cause"
        ]

    await cause(2)
    assert await cause(3) == "eviction"
    await worker.stop()
    await gateway.until_metric("healthy_workers", 0)
    await worker.start()
    await gateway.until_metric("healthy_workers", 1)
    assert [await cause(4), await cause(5)] == ["worker_loss", "eviction"]


async def test_a_fallback_shows_in_the_log_the_metrics_and_the_health(rig, caplog):
    large, small = await rig.stub(model="large"), await rig.stub(model="small")
    gateway = await rig.gateway(large, small, models=MODELS)
    await large.stop()
    await gateway.post(agent_request(CHAT, "large", 2), headers={"x-request-id": "one"})
    told = {"model": "small", "fallback_from": "large", "model_reason": "no_worker"}
    (line,) = [record.fields for record in caplog.records if record.msg == "request"]
    assert told.items() <= line.items()
    assert line["miss_cause"] == "worker_loss"
    assert told.items() <= (await gateway.admin("/requests/one")).json.items()
    labels = {"model": "large", "fallback": "small", "reason": "no_worker"}
    assert await gateway.metric("fallback_requests_total", **labels) == 1
    verdict = await health(gateway)
    assert verdict["state"] == "degraded"
    assert verdict["problems"][0].endswith("Its requests go to small.")


async def test_the_verdict_forgets_failures_sooner_than_the_list_of_errors(rig, monkeypatch):
    monkeypatch.setattr("gateway.dashboard.window._BUCKET_SECONDS", 1)
    worker = await rig.stub()
    worker.reply = refuse(500)
    gateway = await rig.gateway(worker)
    await gateway.post(ask())
    assert (await health(gateway))["state"] == "failing"
    monkeypatch.setattr("gateway.dashboard.service_view.HEADLINE_SECONDS", 1)
    await until_state(gateway, "healthy")
    assert (await gateway.status())["recent"]["failed"] == 1


async def test_a_worker_with_another_window_is_named(rig):
    workers = [await rig.stub(window=window) for window in (16384, 32768, 32768)]
    assert await health(await rig.gateway(*workers)) == {
        "state": "degraded",
        "problems": [
            f"{workers[0].url} differs from the other workers of stub: "
            "it has a window of 16,384 tokens, not 32,768."
        ],
    }


class Tokenizing(StubWorker):
    tokens = (1, 2, 3)

    async def _handle(self, request):
        if request.path == "/tokenize":
            return web.json_response({"tokens": self.tokens, "count": len(self.tokens)})
        return await super()._handle(request)


async def test_a_worker_with_another_template_is_named_until_it_is_mended(rig):
    workers = [await Tokenizing().start() for _ in range(3)]
    for worker in workers:
        rig.push_async_callback(worker.stop)
    workers[0].tokens = (1, 2, 4)
    gateway = await rig.gateway(*workers)
    await until_state(gateway, "degraded")
    rows = (await gateway.status())["workers"]
    odd = {row["url"]: row["difference"] for row in rows if row["difference"]}
    assert odd == {workers[0].url: "another chat template or tokenizer"}
    workers[0].tokens = Tokenizing.tokens
    await until_state(gateway, "healthy")


async def test_the_sides_of_an_alias_are_compared_since_its_weights_changed(rig, tmp_path):
    old, new = await rig.stub(model="old", window=8192), await rig.stub(model="new")

    def edit(weight):
        aliases, prices = {"chat": {"old": 1, "new": weight}}, {"output": 500}
        return publish(
            tmp_path, str(weight), workers=[old.url, new.url], aliases=aliases, prices=prices
        )

    async def sides():
        return (await gateway.status())["weighted_aliases"]["chat"]

    async def send():
        for task in range(8):
            await gateway.post(agent_request(CHAT, "chat", 12, f"Task {task}"))

    gateway = await rig.gateway_from(edit(1))
    await send()
    new.reply = refuse(500)
    await send()
    await gateway.post(ask(model="old"))
    found = await sides()
    assert [side["requests"] for side in found.values()] == [
        len(old.received) - 1,
        len(new.received),
    ]
    assert [side["failed_share"] for side in found.values()] == [0, 0.5]
    assert [side["cut_share"] for side in found.values()] == [0, 1]
    assert found["new"]["cost_per_1000_replies"] == pytest.approx(1000 * 2 * 500 / 1e6)
    edit(3)

    async def restarted():
        return (await sides())["new"]["weight_share"] == 0.75

    await until(restarted)
    assert [side["requests"] for side in (await sides()).values()] == [0, 0]
