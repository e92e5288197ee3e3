"""What the gateway makes of a worker's metrics page."""

import asyncio

import pytest
from aiohttp import web

from gateway.workers.scrape import parse_scrape
from router import Capacity
from tests.support.rig import ask, until

ENGINE = """
vllm:num_requests_running{{engine="{0}"}} {2}
vllm:num_requests_waiting{{engine="{0}"}} 1.0
vllm:num_requests_waiting_by_reason{{engine="{0}",reason="capacity"}} 1.0
vllm:kv_cache_usage_perc{{engine="{0}"}} {1}
vllm:gpu_cache_usage_perc{{engine="{0}"}} {1}
vllm:prompt_tokens_total{{engine="{0}"}} 100.0
vllm:prompt_tokens_cached_total{{engine="{0}"}} 64.0
vllm:generation_tokens_total{{engine="{0}"}} 5.0
vllm:cache_config_info{{block_size="32",engine="{0}",kv_cache_size_tokens="None",\
num_gpu_blocks="1000"}} 1
"""


def test_engines_are_summed_or_averaged_and_old_names_are_not_added():
    scrape = parse_scrape(ENGINE.format(10, 0.25, 2) + ENGINE.format(9, 0.75, 3))
    load = scrape.load
    assert (load.running, load.waiting, load.kv_usage) == (5, 2, 0.5)
    assert [(rank.running, rank.kv_usage) for rank in load.ranks] == [(3, 0.75), (2, 0.25)]
    assert scrape.capacity == Capacity(32, 16_000, ranks=2)
    assert scrape.processed_tokens == 210


@pytest.mark.parametrize(("label", "tokens"), [("200000", 200_000), ("None", 0), ("", 0)])
def test_a_cpu_tier_is_read_for_one_rank(label, tokens):
    tier = 'vllm:kv_offload_config_info{{cpu_kv_cache_size_tokens="{1}",engine="{0}"}} 1.0\n'
    page = "".join(ENGINE.format(rank, 0, 0) + tier.format(rank, label) for rank in range(2))
    assert parse_scrape(page).capacity == Capacity(32, 16_000, 2, offload_tokens=tokens)


def test_the_older_name_serves_alone_and_what_is_missing_is_unknown():
    older = parse_scrape("vllm:num_requests_running 1\nvllm:gpu_cache_usage_perc 0.5\n")
    assert (older.load.kv_usage, older.capacity.cache_tokens) == (0.5, None)
    assert parse_scrape("vllm:num_requests_running 1\n").load.kv_usage is None
    empty = parse_scrape("")
    assert (empty.load, empty.processed_tokens, empty.started_at) == (None, None, None)


async def test_each_conversation_keeps_to_one_data_parallel_rank(rig):
    async def without_usage(_):  # the stub's fixed usage would report a miss on every turn
        return web.json_response({"choices": []})

    worker = await rig.stub()
    worker.reply = without_usage
    worker.metrics = "".join(ENGINE.format(rank, 0, 0) for rank in range(4))
    gateway = await rig.gateway(worker)
    for turn in ([], [{"role": "assistant", "content": "ok"}, {"role": "user", "content": "And?"}]):
        for user in range(12):
            opening = ask(f"I am user {user}." + " word" * 300)  # enough to fill cache blocks
            await gateway.post({"messages": opening["messages"] + turn})
    ranks = [request.headers["x-data-parallel-rank"] for request in worker.received]
    assert ranks[:12] == ranks[12:]
    assert len(set(ranks)) > 1
    assert set(ranks) <= set("0123")


async def test_a_client_cannot_choose_the_rank(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    await gateway.post(ask(), headers={"X-data-parallel-rank": "3"})
    assert "x-data-parallel-rank" not in worker.received[0].headers


async def test_a_worker_whose_metrics_fail_keeps_serving_and_shows_their_age(rig):
    worker = await rig.stub()
    worker.metrics = ENGINE.format(0, 1.0, 500)
    gateway = await rig.gateway(worker)
    worker.metrics = None

    async def stale():
        await asyncio.sleep(0.05)
        return await gateway.metric("worker_load_age_seconds") > 0.5

    await until(stale)
    assert (await gateway.post(ask())).status == 200
