"""Counts are zero at rest, and nothing grows without bound."""

import gc
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from router import Capacity, NoWorkerError, Usage, WorkerLoad
from tests.router.prompts import pool, prompt, serve, text

ACTIONS = ("route", "begin", "release", "abandon", "observe", "forget", "replace", "flap")


@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 7)), max_size=60))
def test_counts_are_never_negative_and_zero_at_rest(steps):
    router, leases = pool(workers=2, cache_tokens=2048), []
    for now, (action, number) in enumerate(steps):
        name, lease = f"w{number % 2}", leases[number % len(leases)] if leases else None
        if action == "route":
            leases.append(router.route(prompt(text(number, 40 * now), session=number), now))
        elif action == "begin" and lease:
            lease.end_prefill(now)
        elif action in ("release", "abandon") and lease:
            lease.release(now, Usage(0, 0, 0), served=action == "release")
        elif action == "observe":
            router.observe(name, WorkerLoad(number, 0), now)
        elif action == "forget":
            router.reset_cache(name)
        elif action == "replace":
            router.remove(name)
            router.add(name, Capacity(16, 2048), now)
        elif action == "flap":
            router.set_available(name, False)
            router.set_available(name, True)
        for stats in router.stats().values():
            assert min(stats.in_flight, stats.prefill_tokens) >= 0
            assert stats.indexed_tokens <= 2048
    for lease in leases:
        lease.release(len(steps))
    assert {(s.in_flight, s.prefill_tokens) for s in router.stats().values()} == {(0, 0)}


def test_a_health_check_leaves_the_leases_alone():
    router = pool(workers=1)
    router.route(prompt(text("a", 500)), 0)
    router.observe("w0", WorkerLoad(0, 0), 1)
    router.add("w0", Capacity(16, 4096), 1)
    stats = router.stats()["w0"]
    assert (stats.in_flight, stats.prefill_tokens) == (1, 500)


def test_a_prompt_that_never_ran_is_not_taken_for_cached():
    router = pool(workers=1)
    serve(router, prompt(text("a", 1024), session="a"))
    serve(router, prompt(text("a", 4096), session="a"), served=False)
    assert serve(router, prompt(text("a", 4096), session="a")).predicted_cached_tokens == 1024


def test_no_worker_is_an_error_of_its_own():
    router = pool(workers=2)
    router.set_available("w0", False)
    with pytest.raises(NoWorkerError):
        router.route(prompt(text("a", 10)), 0, exclude={"w1"})


def test_the_index_is_as_large_as_the_cache_and_evicts_tails_first():
    router = pool(workers=1, cache_tokens=8192)
    serve(router, prompt(text("old", 6144), session="old"))
    serve(router, prompt(text("new", 4096), session="new"))
    assert router.stats()["w0"].indexed_tokens == 8192
    again = serve(router, prompt(text("old", 6144), session="old"))
    assert 4096 <= again.predicted_cached_tokens < 4096 + 128


def test_memory_stays_flat_under_distinct_prompts():
    router = pool(workers=1, cache_tokens=16_384)

    def used_after(numbers):
        for number in numbers:
            serve(router, prompt(text(number, 200), session=number), number / 100)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        filled, later = used_after(range(3000)), used_after(range(3000, 4500))
    finally:
        tracemalloc.stop()
    assert later < 1.1 * filled


@pytest.mark.parametrize("is_replaced", [False, True])
def test_conversations_do_not_keep_the_index_of_a_worker_that_has_gone(is_replaced):
    router = pool(workers=1)

    def used_after(numbers):
        for number in numbers:
            serve(router, prompt(text(number, 100_000), session=number), number * 10_000)
            if is_replaced:
                router.remove("w0")
                router.add("w0", Capacity(16, 1 << 20), number * 10_000)
            else:
                router.reset_cache("w0")
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        few, many = used_after(range(2)), used_after(range(2, 20))
    finally:
        tracemalloc.stop()
    assert many < 2 * few
