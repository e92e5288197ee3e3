import asyncio

import pytest

from budget import Cut
from budget.pools import Pool, PoolUse
from gateway.config import Prices
from gateway.metrics.series import Metrics
from gateway.request.body import parse_body
from gateway.request.outcome import RelayResult, RequestOutcome
from gateway.request.prepared import Count, PreparedRequest
from gateway.usage.billing import Billing
from router import Usage
from tests.support.rig import ask
from tests.support.stub_worker import USAGE

PRICES = {"input": 2_000_000, "cached_input": 500_000, "output": 10_000_000}


def recorded(count, pools=(), usage=None, prices=None):
    prepared = PreparedRequest(parse_body(b"{}"), {}, count=count, pools=lambda: dict(pools))
    attempts = (RelayResult(first_token_at=1, usage=usage),)
    outcome = RequestOutcome(
        "/", 0, 2, 200, model="m", prices=prices, prepared=prepared, attempts=attempts
    )
    metrics = Metrics()
    metrics.observe(outcome)
    Billing(metrics, lambda *_: None).observe(outcome)
    return lambda name, **labels: metrics.registry.get_sample_value(
        f"warmgate_{name}", {"model": "m", **labels}
    )


async def test_cost_and_savings_follow_the_models_prices(rig):
    priced, free = await rig.stub(), await rig.stub(model="free")
    client = await rig.gateway(priced, free, models={"stub": {"prices": PRICES}})
    await client.post(ask(model="free"))
    await client.post(ask(model="stub"))
    cached = USAGE["prompt_tokens_details"]["cached_tokens"]
    await client.until_metric("cost_total", (USAGE["prompt_tokens"] - cached) * 2, kind="input")
    assert await client.metric("cost_total", kind="cached_input") == cached * 0.5
    assert await client.metric("cost_total", kind="output") == USAGE["completion_tokens"] * 10
    assert await client.metric("savings_total", source="cache") == cached * 1.5
    priced_models = {s.labels["model"] for s in await client.samples() if "cost" in s.name}
    assert priced_models == {"stub"}


@pytest.mark.parametrize(("usage", "mean_price"), [(Usage(100, 80, 1), 0.8), (None, 2)])
def test_cut_tokens_are_valued_at_the_prompts_own_mean_price(usage, mean_price):
    value = recorded(count=Count(150, 100, 120), usage=usage, prices=Prices(**PRICES))
    assert value("savings_total", source="cuts") == pytest.approx(50 * mean_price)


def test_a_cut_that_is_only_observed_saves_nothing():
    count = Count(150, 150, 120, mode="observe", cuts=(Cut("compress_history", 50),))
    value = recorded(count=count, prices=Prices(**PRICES))
    assert value("cut_requests_total", mode="observe") == 1
    assert value("savings_total", source="cuts") == 0


def test_a_pool_is_at_its_quota_by_what_was_sent_though_it_is_cut_below():
    pools = {Pool.HISTORY: PoolUse(90, 30, 50), Pool.RETRIEVAL: PoolUse(49, 49, 50)}
    value = recorded(count=Count(139, 79, 200), pools=pools)
    assert [value("pool_at_quota_total", pool=pool) for pool in pools] == [1, 0]
    assert [value("pool_tokens_sum", pool=pool) for pool in pools] == [30, 49]


async def test_the_pools_add_up_to_the_input(rig):
    client = await rig.gateway(await rig.stub())
    tokens = int((await client.post(ask())).headers["x-warmgate-prompt-tokens"])
    await client.until_metric("input_tokens_sum", tokens)
    assert await client.metric("pool_tokens_sum") == tokens


async def test_nothing_that_a_client_sends_makes_a_series(rig, monkeypatch):
    monkeypatch.setenv("SALT", "salt")
    client = await rig.gateway(
        await rig.stub(), tenant_header="x-tenant", salt_secret={"env": "SALT"}
    )

    async def series_after(words):
        for word in words:
            headers = {"x-tenant": word, "x-session-id": word}
            await asyncio.gather(
                client.post(ask(model=word), headers=headers),
                client.post(ask(), headers=headers | {"x-warmgate-mode": word}),
                client.post(ask(), path=f"/v1/{word}", headers=headers),
                client.post(ask(word, user=word, cache_salt=word), headers=headers),
            )
        return [(sample.name, sample.labels) for sample in await client.samples()]

    before = await series_after(f"invented{n}" for n in range(3))
    after = await series_after(f"invented{n}" for n in range(3, 100))
    assert len(after) == len(before)
    assert "invented" not in str(after)
