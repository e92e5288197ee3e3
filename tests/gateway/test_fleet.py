"""Workers that come and go, and the models that they serve."""

import asyncio
import threading

import pytest

from budget.counting import ChatTokenizer
from budget.counting.pieces import Pieces
from budget.errors import TokenizerError
from gateway.workers.scrape import parse_scrape
from router import Capacity, WorkerLoad
from tests.support.models import model_folder
from tests.support.rig import ask, until

LONG = "A long question. " * 100


async def test_each_model_has_its_own_tokenizer_budget_and_workers(rig):
    small = await rig.stub(model="small", window=1024)
    large = await rig.stub(model="large", window=8192, root=model_folder("llama3_1"))
    models = {"large": {"context_budget": {"reserve_output": 2000}}}
    gateway = await rig.gateway(small, large, context_budget={"window": 4096}, models=models)
    reports = {}
    for worker, name in [(small, "small"), (large, "large")]:
        assert (await gateway.post(ask(model=name))).headers["x-warmgate-worker"] == worker.url
        reports[name] = (await gateway.post(ask(model=name), "/v1/budget")).json
    assert [reports[name]["budget"] for name in ("small", "large")] == [896, 2096]
    assert reports["small"]["prompt_tokens"] != reports["large"]["prompt_tokens"]
    listing = (await gateway.request("GET", f"{gateway.url}/v1/models")).json["data"]
    assert {card["id"]: card["max_model_len"] for card in listing} == {"large": 4096, "small": 1024}
    assert "Name a model" in (await gateway.post(ask())).error["message"]


async def test_a_model_without_a_live_worker_is_a_503_while_the_others_serve(rig):
    first, second = await rig.stub(model="first"), await rig.stub(model="second")
    gateway = await rig.gateway(first, second)
    await first.stop()
    await gateway.until_metric("worker_healthy", 1)
    reply = await gateway.post(ask(model="first"))
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert (await gateway.post(ask(model="second"))).status == 200
    assert (await gateway.admin("/readyz")).status == 200
    await second.stop()
    await gateway.until_metric("worker_healthy", 0)
    assert (await gateway.admin("/readyz")).status == 503
    assert (await gateway.admin("/healthz")).status == 200


async def test_a_worker_that_starts_late_joins(rig):
    worker = await rig.stub()
    await worker.stop()
    gateway = await rig.gateway(worker, wait=False)
    assert (await gateway.post(ask(model="stub"))).status == 503
    await worker.start()

    async def served():
        return (await gateway.post(ask(model="stub"))).status == 200

    await until(served)


async def test_a_worker_that_comes_back_with_another_model_changes_pool(rig):
    worker = await rig.stub(model="old")
    gateway = await rig.gateway(worker)
    worker.cards[0]["id"] = "new"
    await gateway.until_metric("worker_healthy", 1, model="new")
    assert (await gateway.post(ask(model="new"))).status == 200
    assert (await gateway.post(ask(model="old"))).status == 503


async def test_a_restarted_worker_is_no_longer_taken_for_warm(rig):
    worker = await rig.stub()
    worker.metrics = "process_start_time_seconds 1\n"
    gateway = await rig.gateway(worker)
    await gateway.post(ask(LONG))
    assert await gateway.metric("worker_indexed_tokens") > 0
    worker.metrics = "process_start_time_seconds 2\n"
    await gateway.until_metric("worker_indexed_tokens", 0)


async def test_a_root_that_cannot_be_loaded_is_named_and_the_tokenizer_setting_mends_it(
    rig, tmp_path
):
    worker = await rig.stub(root=str(tmp_path / "gone"))
    gateway = await rig.gateway(worker, wait=False)

    async def named():
        reply = await gateway.post(ask())
        return reply.status == 503 and "--tokenizer" in reply.error["message"]

    await until(named)
    mended = await rig.gateway(worker, tokenizer=model_folder())
    assert (await mended.post(ask())).status == 200


async def test_a_named_tokenizer_that_cannot_be_loaded_stops_the_start(rig, tmp_path):
    with pytest.raises(TokenizerError, match="gone"):
        await rig.gateway(await rig.stub(), tokenizer=str(tmp_path / "gone"))


def test_metrics_of_several_engines_are_summed_or_averaged_and_old_names_are_not_added():
    engine = """
vllm:num_requests_running{{engine="{0}"}} 2.0
vllm:num_requests_waiting{{engine="{0}"}} 1.0
vllm:num_requests_waiting_by_reason{{engine="{0}",reason="capacity"}} 1.0
vllm:kv_cache_usage_perc{{engine="{0}"}} {1}
vllm:gpu_cache_usage_perc{{engine="{0}"}} {1}
vllm:cache_config_info{{block_size="32",engine="{0}",kv_cache_size_tokens="None",\
num_gpu_blocks="10"}} 1
"""
    scrape = parse_scrape(engine.format(0, 0.25) + engine.format(1, 0.75))
    assert scrape.load == WorkerLoad(
        4, 2, 0.5, ranks=(WorkerLoad(2, 1, 0.25), WorkerLoad(2, 1, 0.75))
    )
    assert scrape.capacity == Capacity(32, 160, ranks=2)  # the ten blocks are those of both ranks
    older = parse_scrape("vllm:num_requests_running 1\nvllm:gpu_cache_usage_perc 0.5\n")
    assert (older.load, older.capacity) == (WorkerLoad(1, 0, 0.5), Capacity())
    assert parse_scrape("").load is None


async def test_a_model_whose_workers_have_gone_is_retired_unless_the_config_names_it(
    rig, monkeypatch
):
    monkeypatch.setattr("gateway.models.registry.RETIRE_SECONDS", 0)
    workers = [await rig.stub(model=name) for name in ("old", "expected")]
    gateway = await rig.gateway(*workers, models={"expected": {}})
    for worker in workers:
        worker.cards[0]["id"] = "new"

    async def retired():
        return (await gateway.status())["models"].keys() == {"new", "expected"}

    await until(retired)
    await gateway.until_metric("healthy_workers", 2, model="new")
    statuses = [(await gateway.post(ask(model=name))).status for name in ("old", "expected", None)]
    assert statuses == [404, 503, 200]


async def test_new_weights_under_an_old_name_bring_their_tokenizer(rig):
    worker, root = await rig.stub(), model_folder(template="qwen3")
    gateway = await rig.gateway(worker)
    expected = (await rig.tokenizer(root)).prompt(ask()).tokens

    async def counted_anew():
        return (await gateway.post(ask(), "/v1/budget")).json["prompt_tokens"] == expected

    assert not await counted_anew()
    worker.cards[0]["root"] = root
    await until(counted_anew)


async def test_probes_are_answered_while_a_tokenizer_loads_and_a_large_prompt_is_counted(
    rig, monkeypatch
):
    entered, go_on = threading.Semaphore(0), threading.Semaphore(0)

    def held(function):
        def wait_first(*arguments, **options):
            entered.release()
            assert go_on.acquire(timeout=30)
            return function(*arguments, **options)

        return wait_first

    async def probed():
        await until(lambda: entered.acquire(blocking=False))
        statuses = [(await gateway.admin(path)).status for path in ("/healthz", "/readyz")]
        go_on.release()
        return statuses

    monkeypatch.setattr(ChatTokenizer, "load", held(ChatTokenizer.load))
    encode, first_time = Pieces.fresh_ids, [held(Pieces.fresh_ids)]

    def encode_large_when_told(pieces, piece):
        return (first_time.pop() if first_time and len(piece) > 200_000 else encode)(pieces, piece)

    monkeypatch.setattr(Pieces, "fresh_ids", encode_large_when_told)
    gateway = await rig.gateway(await rig.stub(window=100_000), wait=False, media_tokens=17)
    assert await probed() == [200, 503]
    await gateway.until_metric("ready", 1)
    large = asyncio.create_task(gateway.post(ask("word " * 50_000)))
    assert await probed() == [200, 200]
    assert (await large).status == 200
