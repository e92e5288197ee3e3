"""These tests play generated traffic over simulated engines, in simulated time."""

import json
from itertools import islice
from statistics import fmean

import pytest

from gateway.simulator import EngineSpec, SimulatedEngine
from router import RoutingConfig, WorkerLoad
from router.kv.events import BlockRemoved, BlockStored, Tier
from tests.bench import traffic
from tests.bench.routing import fleet, pooled, simulate
from tests.router.prompts import pool, prompt, serve, text


def run(shape="rollouts", cache_tokens=1 << 20, replicas=1, clients=24, seed=0, **settings):
    """Return the mean uncached tokens, the mean time to first token, and the share saved."""
    spec = EngineSpec(cache_tokens=cache_tokens, block_tokens=128)
    asks, config = traffic.clients([shape], clients, seed), RoutingConfig(**settings)
    results = simulate(asks, config, fleet(spec, 4), replicas=replicas, until=60)
    prefill = fmean(result.prompt_tokens - result.cached_tokens for result in results)
    saved = 1 - prefill / fmean(result.prompt_tokens for result in results)
    return prefill, fmean(result.first_token_seconds for result in results), saved


def agents_prefill(engines, policy="warm", **options):
    """Return the mean uncached tokens of agents with uneven pauses, once the caches are full."""
    asks, config = traffic.clients(["agents"], 72, 0), RoutingConfig(policy=policy)
    results = simulate(asks, config, engines, warm_up_seconds=500, until=1500, **options)
    return fmean(result.prompt_tokens - result.cached_tokens for result in results)


def test_with_uneven_pauses_it_comes_close_to_one_pooled_cache():
    spec = EngineSpec(cache_tokens=196_608, block_tokens=128)
    limit = agents_prefill(pooled(spec, 4), "least_loaded")
    assert limit > 1200, "a turn adds about 600 tokens, so the caches do not evict enough"
    assert agents_prefill(fleet(spec, 4)) < 1.1 * limit
    assert agents_prefill(fleet(spec, 4), replicas=2, has_kv_events=True) < 1.15 * limit


def test_a_cold_conversation_goes_where_it_evicts_the_oldest_blocks():
    router = pool(workers=3, cache_tokens=16_384)
    for number in range(20):  # it learns that conversations return within a minute
        serve(router, prompt(text("teacher", 200 + number), session="teacher"), 3 * number)
    for name, now in (("w1", 100), ("w2", 1000), ("w0", 1001)):
        others = set(router.stats()) - {name}
        router.route(prompt(text(name, 16_384), session=name), now, others).release(now)
    assert serve(router, prompt(text("teacher", 4000), session="teacher"), 1002).worker == "w1"


@pytest.mark.parametrize("oldest", ["w0", "w1", "w2"])
def test_eviction_ages_still_count_when_all_are_shorter_than_the_pauses(oldest):
    router = pool(workers=3, cache_tokens=16_384)
    for number in range(20):
        serve(router, prompt(text("teacher", 200 + number), session="teacher"), 100 * number)
    for name in sorted(router.stats(), key=lambda name: name != oldest):
        now, others = 3000 if name == oldest else 3060, set(router.stats()) - {name}
        router.route(prompt(text(name, 16_384), session=name), now, others).release(now)
    assert serve(router, prompt(text("new", 4000), session="new"), 3070).worker == oldest


@pytest.mark.parametrize("oldest", ["w0", "w1", "w2"])
def test_a_replica_reads_the_eviction_ages_from_events(oldest):
    router = pool(workers=3, cache_tokens=16_384)
    for number in range(20):
        serve(router, prompt(text("teacher", 200 + number), session="teacher"), 3 * number)
    for now in (100, 1000):  # another gateway's blocks are stored, and then evicted
        router.forecast(prompt(), now)
        for name in (name for name in router.stats() if (name == oldest) == (now == 100)):
            (apply,) = router.kv_event_handlers(name)
            apply(BlockStored([1], None, text(name, 16), "model", Tier.GPU))
            apply(BlockRemoved([1], Tier.GPU))
    for name in router.stats():
        router.observe(name, WorkerLoad(5, 0), 1001)
    assert serve(router, prompt(text("new", 4000), session="new"), 1002).worker == oldest


def test_agent_traces_keep_their_sizes_pauses_and_shared_prefixes(tmp_path):
    keys = ("pause_seconds", "prompt_tokens", "shared_tokens", "output_tokens")
    rows = [(0, 20_000, 0, 5), (7, 21_000, 19_968, 5), (9, 18_000, 15_000, 5)]
    line = json.dumps({"requests": [dict(zip(keys, row, strict=True)) for row in rows]})
    (path := tmp_path / "traces.jsonl").write_text(f"\ufeff{line}\r\n\r\n", encoding="utf-8")
    ((_, asks),) = traffic.agent_traces(path, 1, seed=0)
    first, second, third = [ask for ask in islice(asks, 6) if ask.conversation == "0/0/1"]
    assert [len(ask.ids) for ask in (first, second, third)] == [20_000, 21_000, 18_000]
    assert (second.pause_seconds, third.pause_seconds) == (7, 9)
    assert second.ids[:20_000] == first.ids
    assert third.ids[:15_000] == second.ids[:15_000]
    assert third.ids[15_100:] != second.ids[15_100:18_000]


def test_simulated_output_takes_room_in_the_cache():
    engine = SimulatedEngine(EngineSpec(cache_tokens=2048))
    for name, output_tokens in (("a", 0), ("b", 512)):
        engine.finish(engine.admit(text(name, 1024), 0, output_tokens=output_tokens))
    assert engine.admit(text("a", 1024), 0, output_tokens=0).cached_tokens == 512


def test_replicas_agree_without_talking():
    assert run(replicas=3)[0] < 1.25 * run()[0]


@pytest.mark.parametrize("replicas", [1, 2])
def test_with_too_little_cache_it_computes_less_and_answers_sooner_than_by_load(replicas):
    ours = run(cache_tokens=65_536, replicas=replicas)
    theirs = run(cache_tokens=65_536, replicas=replicas, policy="least_loaded")
    assert ours[0] < 0.6 * theirs[0]
    assert ours[1] < theirs[1]


def test_waiting_for_room_saves_more_time_than_it_takes():
    def means(**settings):
        runs = [run(cache_tokens=57_344, seed=seed, **settings) for seed in range(4)]
        return [fmean(column) for column in zip(*runs, strict=True)]

    waiting, eager = means(), means(max_wait_seconds=0)
    assert waiting[0] < 0.8 * eager[0]
    assert waiting[1] < 0.95 * eager[1]


@pytest.mark.parametrize("shape", ["documents", "support"])
def test_most_prefill_is_saved(shape):
    assert run(shape, cache_tokens=262_144, clients=64)[2] > 0.8


def test_a_restarted_gateway_finds_conversations_where_they_were():
    before, after = pool(), pool()
    homes = [serve(before, prompt(text(user, 2000), session=user)).worker for user in range(50)]
    found = [serve(after, prompt(text(u, 2500), session=u)).worker for u in reversed(range(50))]
    assert homes == found[::-1]
