"""These tests play generated traffic over simulated engines, in simulated time."""

from statistics import fmean

import pytest

from gateway.simulator import EngineSpec
from router import RoutingConfig
from tests.bench import traffic
from tests.bench.routing import simulate
from tests.router.prompts import pool, prompt, serve, text


def run(shape="agents", cache_tokens=1 << 20, replicas=1, clients=24, **settings):
    """Return the mean uncached tokens, the mean time to first token, and the share saved."""
    spec = EngineSpec(cache_tokens=cache_tokens, block_tokens=128)
    asks, config = traffic.clients([shape], clients, 0), RoutingConfig(**settings)
    results = simulate(asks, config, spec, 4, replicas=replicas, until=60)
    prefill = fmean(result.prompt_tokens - result.cached_tokens for result in results)
    saved = 1 - prefill / fmean(result.prompt_tokens for result in results)
    return prefill, fmean(result.first_token_seconds for result in results), saved


def test_replicas_agree_without_talking():
    assert run(replicas=3)[0] < 1.25 * run()[0]


@pytest.mark.parametrize("replicas", [1, 2])
def test_with_too_little_cache_it_computes_less_and_answers_sooner_than_by_load(replicas):
    ours = run(cache_tokens=65_536, replicas=replicas)
    theirs = run(cache_tokens=65_536, replicas=replicas, policy="least_loaded")
    assert ours[0] < 0.6 * theirs[0]
    assert ours[1] < theirs[1]


def test_waiting_for_room_saves_more_time_than_it_takes():
    waiting, eager = run(cache_tokens=57_344), run(cache_tokens=57_344, max_wait_seconds=0)
    assert waiting[0] < 0.8 * eager[0]
    assert waiting[1] < eager[1]


@pytest.mark.parametrize("shape", ["documents", "support"])
def test_most_prefill_is_saved(shape):
    assert run(shape, cache_tokens=262_144, clients=64)[2] > 0.8


def test_a_restarted_gateway_finds_conversations_where_they_were():
    before, after = pool(), pool()
    homes = [serve(before, prompt(text(user, 2000), session=user)).worker for user in range(50)]
    found = [serve(after, prompt(text(u, 2500), session=u)).worker for u in reversed(range(50))]
    assert homes == found[::-1]
