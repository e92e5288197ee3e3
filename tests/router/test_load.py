"""These tests cover load, new workers, restarts, and what workers report."""

from collections import Counter

import pytest

from router import Capacity, WorkerLoad
from tests.router.prompts import pool, prompt, serve, text


def burst(router, count, now=0, tokens=300):
    """Count where new conversations go when none of them ends."""
    prompts = (
        prompt(text((now, number), tokens), session=(now, number)) for number in range(count)
    )
    return Counter(router.route(prefix, now).worker for prefix in prompts)


def test_a_burst_between_two_reports_spreads():
    counts = burst(pool(), 8)
    assert max(counts.values()) <= 3


def test_a_request_that_a_worker_reports_is_not_counted_twice():
    router = pool(workers=2, policy="least_loaded")
    burst(router, 8)
    router.observe("w0", WorkerLoad(4, 0), 0)
    assert burst(router, 8, now=1) == {"w0": 4, "w1": 4}


@pytest.mark.parametrize("load", [WorkerLoad(10, 30), WorkerLoad(0, 0, kv_usage=0.95)])
def test_a_worker_that_others_keep_busy_is_avoided_until_its_report_is_stale(load):
    router = pool()
    router.observe("w0", load, 0)
    assert "w0" not in {serve(router, prompt(text(n, 300)), 1).worker for n in range(20)}
    assert burst(router, 40, now=20)["w0"] >= 8
    assert router.stats()["w0"].load_age_seconds == 20


def test_a_new_conversation_does_not_queue_behind_a_long_prefill():
    router = pool()
    busy = router.route(prompt(text("long", 100_000)), 0).worker
    assert busy not in {serve(router, prompt(text(n, 300)), 0.1).worker for n in range(20)}


def test_a_new_worker_ramps_up():
    router = pool()
    burst(router, 80)
    router.add("new", Capacity(16, 1 << 20), 60)
    assert 1 <= burst(router, 40, now=61)["new"] <= 2
    assert burst(router, 100, now=100)["new"] >= 20


def test_a_larger_cache_gets_more_conversations():
    router = pool(workers=3, cache_tokens=50_000)
    router.add("large", Capacity(16, 200_000), 0)
    for user in range(60):
        serve(router, prompt(text(user, 5000), session=user))
    seats = {name: stats.seats for name, stats in router.stats().items()}
    assert seats.pop("large") > 2 * max(seats.values())


def test_an_overloaded_worker_sheds_a_short_conversation_and_keeps_a_long_one():
    router = pool()
    for tokens in (1000, 60_000):
        router.route(prompt(text(tokens, tokens), session=tokens), 0, {"w1", "w2", "w3"}).release(0)
    router.observe("w0", WorkerLoad(30, 0), 0)
    assert serve(router, prompt(text(1000, 1100), session=1000)).moved
    lease = serve(router, prompt(text(60_000, 60_100), session=60_000))
    assert (lease.worker, lease.best_cached_tokens) == ("w0", 60_000)


def test_available_hits_are_told_from_predicted_ones():
    router = pool(workers=2, policy="round_robin")
    serve(router, prompt(text("a", 1024)))
    lease = serve(router, prompt(text("a", 2000)))
    assert (lease.predicted_cached_tokens, lease.best_cached_tokens) == (0, 1024)


def test_a_counter_that_falls_means_a_restart():
    router = pool(workers=1)
    serve(router, prompt(text("a", 1024)))
    router.observe("w0", WorkerLoad(0, 0, queried_tokens=1024), 1)
    assert router.stats()["w0"].indexed_tokens == 1024
    router.observe("w0", WorkerLoad(0, 0, queried_tokens=0), 2)
    assert serve(router, prompt(text("a", 2000)), 2).predicted_cached_tokens == 0


def test_one_miss_reveals_a_cache_that_was_cleared_in_silence():
    router = pool(workers=1)
    for user in "abc":
        serve(router, prompt(text(user, 1024), session=user))
    serve(router, prompt(text("c", 2000), session="c"), cached_tokens=0)
    assert serve(router, prompt(text("a", 2000), session="a")).predicted_cached_tokens < 128


def test_no_hit_is_expected_short_of_a_hybrid_models_large_block():
    router = pool(workers=1, block_tokens=1536)
    serve(router, prompt(text("a", 3500)))
    assert serve(router, prompt(text("a", 1400), text("b", 900))).predicted_cached_tokens == 0
    assert serve(router, prompt(text("a", 3600))).predicted_cached_tokens == 3072


def test_hits_that_a_worker_never_confirms_stop_holding_conversations_to_it():
    router = pool()
    for turn in range(5):
        prefix = prompt(text("a", 60_000 + turn), session="a")
        home = serve(router, prefix, cached_tokens=0).worker
    router.observe(home, WorkerLoad(30, 0), 0)
    assert serve(router, prompt(text("a", 61_000), session="a")).worker != home
