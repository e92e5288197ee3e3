"""These tests cover what the gateway relies on: waiting, keys, reasons, KV events and stats."""

from dataclasses import asdict

import pytest

from router import Capacity, Forecast, NoWorkerError, Prefix, WorkerLoad, kv_events
from tests.router.prompts import pool, prompt, serve, text
from tests.router.test_reservations import crowded, turn


class Clock:
    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now

    async def sleep(self, seconds):
        self.now += seconds


async def test_acquire_sleeps_until_the_wait_is_over():
    router, now = crowded(max_wait_seconds=1)
    clock = Clock(now)
    lease = await router.acquire(turn(0, 8100), clock, clock.sleep)
    assert 0.1 < lease.waited_seconds == clock.now - now < 0.21


async def test_a_worker_that_is_excluded_during_a_wait_is_not_chosen():
    router, now = crowded()
    clock = Clock(now)
    with pytest.raises(NoWorkerError):
        await router.acquire(turn(0, 8100), clock, clock.sleep, lambda: ["w0"] * (clock.now > now))
    assert router.stats()["w0"].in_flight == 0


def test_the_conversation_key_is_the_session_id_or_the_opening_or_the_prompt():
    def key(name, **known):
        return Prefix.of(text(name, 10), scope="", **known).conversation_key

    assert key("a", session_id=b"s", opening=b"x") == key("b", session_id=b"s", opening=b"y")
    assert key("a", session_id=b"s", opening=b"x") != key("a", session_id=b"t", opening=b"x")
    assert key("a", opening=b"x") == key("b", opening=b"x")
    assert key("a") == key("a") != key("b")


def test_a_lease_says_why_its_worker_was_chosen():
    router, document = pool(), text("document", 1000)
    first = serve(router, prompt(document, text("a", 50), session="a"))
    second = serve(router, prompt(document, text("a", 60), session="a"))
    others = [serve(router, prompt(document, text(user, 50), session=user)) for user in "bc"]
    assert (first.reason, second.reason) == ("no_cached_prefix", "same_conversation")
    assert [lease.reason for lease in others] == ["cached_prefix", "popular_prefix"]


def test_a_lease_says_why_its_conversation_migrated():
    router, now = crowded(workers=2)
    assert serve(router, turn(0, 8100), now).reason == "cache_pressure"
    router = pool()
    router.observe(serve(router, prompt(text("a", 1000))).worker, WorkerLoad(30, 0), 0)
    assert serve(router, prompt(text("a", 1100))).reason == "overload"


def test_a_lease_says_why_a_new_conversation_passed_over_its_prefix():
    router, document = pool(), text("document", 1000)
    holder = serve(router, prompt(document, text("a", 50), session="a")).worker
    router.observe(holder, WorkerLoad(30, 0), 0)
    assert serve(router, prompt(document, text("b", 50), session="b")).reason == "overload"


def test_a_forecast_gives_the_best_hit_and_books_nothing():
    router = pool()
    serve(router, prompt(text("a", 1024), session="a"))
    before = router.stats()
    assert router.forecast(prompt(text("a", 2000), session="b"), 0) == Forecast(1024, 0)
    assert router.stats() == before


def test_a_forecast_sees_pressure_only_while_evicted_blocks_would_be_wanted():
    router, now = crowded()
    assert router.forecast(turn("stranger", 8000), now).eviction_risk > 0.5
    assert router.forecast(turn("stranger", 8000), now + 600).eviction_risk == 0
    router, now = crowded(workers=2)
    assert router.forecast(turn("stranger", 8000), now).eviction_risk == 0


def test_kv_events_reach_their_own_rank_and_not_a_cache_that_was_reset_since():
    router, ids = pool(workers=0), text("a", 1025)
    router.add("w0", Capacity(16, 1 << 20, ranks=2), 0)
    stored = kv_events.BlockStored(range(64), None, ids[:1024], "model", kv_events.Tier.GPU)
    handlers = router.kv_event_handlers("w0")
    handlers[1](stored)
    lease = serve(router, prompt(ids))
    assert (lease.data_parallel_rank, lease.predicted_cached_tokens) == (1, 1024)
    assert router.kv_event_handlers("w0") == handlers
    router.reset_cache("w0")
    assert router.kv_event_handlers("w0") != handlers
    handlers[1](stored)
    assert serve(router, prompt(ids)).best_cached_tokens == 0


def test_the_stats_keep_the_names_that_the_status_page_has_published():
    assert set(asdict(pool().stats()["w0"])) >= {
        *("available", "in_flight", "prefill_tokens", "indexed_tokens", "cache_tokens"),
        *("seats", "seated_tokens", "kv_events", "load_age_seconds"),
        *("moves", "waits", "wait_seconds"),
    }
