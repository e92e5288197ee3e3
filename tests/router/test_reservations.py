"""These tests cover who has KV room reserved, and what happens when it runs out."""

from itertools import count

import pytest

from router import RoutingConfig, WorkerLoad
from router.router import RETRY_SECONDS
from tests.router.prompts import pool, prompt, serve, text

SYSTEM = text("system", 2048)


def booked(router, now=None):
    stats = router.stats(now).values()
    return sum(s.seats for s in stats), sum(s.seated_tokens for s in stats)


def turn(user, tokens):
    return prompt(SYSTEM, text(user, tokens), session=user)


def test_a_reservation_covers_prompt_and_output_and_shared_blocks_count_once():
    router = pool(workers=1)
    for tokens in (500, 1000):
        for user in "ab":
            serve(router, turn(user, tokens), output_tokens=50)
    assert booked(router) == (2, 2048 + 2 * 1050)


def test_a_cut_shrinks_the_reservation():
    router = pool(workers=1)
    serve(router, turn("a", 9000))
    serve(router, prompt(SYSTEM, text("cut", 3000), session="a"))
    assert booked(router) == (1, 2048 + 3000)


def test_conversations_that_open_alike_have_a_reservation_each():
    router = pool(workers=1)
    for tokens in (500, 1000, 1500):
        for user in "abc":
            serve(router, prompt(SYSTEM, text(user, tokens), session="hi"))
    assert booked(router) == (3, 2048 + 3 * 1500)


@pytest.mark.parametrize("gap", [0.5, 120])
def test_a_reservation_lasts_as_long_as_conversations_stay_away(gap):
    router = pool()
    for number in range(10):
        for user in range(8):
            serve(router, turn(user, 100 + 100 * number), number * gap)
    assert booked(router, 9.9 * gap)[0] == 8
    assert booked(router, 11 * gap) == (0, 0)


def test_an_application_that_never_returns_holds_no_reservations_while_another_does():
    router = pool()
    for now in range(40):
        serve(router, prompt(text("batch", 500), text(now, 500), session=now), now)
        for tokens in (100, 200) * (now < 10):
            serve(router, turn(("chat", now), tokens), now)
    assert booked(router, 39) == (0, 0)
    serve(router, turn("newcomer", 100), 39)
    assert booked(router)[0] == 1


def crowded(workers=1, **settings):
    """Five conversations take turns on a worker that holds four."""
    router = pool(workers=workers, cache_tokens=36_000, **settings)
    others, now = {f"w{number}" for number in range(1, workers)}, 0
    for number in range(40):
        for user in range(5):
            router.route(turn(user, 8000 + number), now, others).release(now := now + 0.1)
    return router, now


def waited(router, prefix, now):
    """The other four go on meanwhile."""
    for step in count():
        seconds = step * RETRY_SECONDS
        if lease := router.admit(prefix, now + seconds, waited_seconds=seconds):
            break
        serve(router, turn(1 + step % 4, 8100 + step), now + seconds)
    lease.release(now + seconds)
    return lease.waited_seconds


@pytest.mark.parametrize(("most", "expected"), [(2, 0.5), (0.9, 0.25), (0.5, 0), (0, 0)])
def test_an_evicted_conversation_waits_one_round_at_most(most, expected):
    """Its own prefill takes 0.6 s, which counts towards the limit."""
    router, now = crowded(max_wait_seconds=most)
    seconds = waited(router, turn(0, 8100), now)
    assert seconds <= most
    assert seconds == pytest.approx(expected, abs=0.11)
    assert router.stats()["w0"].waits == (expected > 0)


def test_a_reload_turns_waiting_off_and_keeps_the_reservations():
    router, now = crowded()
    router.configure(RoutingConfig(max_wait_seconds=0))
    assert booked(router)[0] == 5
    assert waited(router, turn(0, 8100), now) == 0


def test_neither_a_cached_conversation_nor_a_new_one_waits():
    router, now = crowded()
    assert waited(router, turn(4, 8100), now) == 0
    assert waited(router, turn("stranger", 8100), now) == 0


def test_the_evicted_conversation_moves_to_a_worker_with_room_and_the_rest_stay():
    router, now = crowded(workers=2)
    leases = [serve(router, turn(user, 8100), now) for user in range(5)]
    assert [lease.worker for lease in leases] == ["w1", "w0", "w0", "w0", "w0"]
    assert router.stats()["w1"].moves == 1


def test_offloading_enlarges_the_cache():
    router, now = crowded(offload_tokens=100_000)
    assert router.admit(turn(0, 8100), now).predicted_cached_tokens > 10_000


def test_replicas_move_the_same_conversations_whichever_they_meet_first():
    def moved(users):
        router = pool(workers=2, cache_tokens=36_000)
        for name in ("w0", "w1"):
            router.observe(name, WorkerLoad(5, 0), 0)  # another gateway's requests
        for user in users:
            router.route(turn(user, 8000), 1, exclude={"w1"}).release(1)
        return {user for user in users if serve(router, turn(user, 8100), 1).worker == "w1"}

    first = moved([0, 1, 2, 3, 4])
    assert len(first) == 2
    assert moved([4, 3, 2, 1, 0]) == moved([2, 4, 0, 3, 1]) == first
