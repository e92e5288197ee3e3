"""Prompts go where their prefix is, and a prefix that all share does not draw them all."""

from collections import Counter

import pytest

from router import WorkerLoad
from tests.router.prompts import pool, prompt, serve, text

SYSTEM = text("system", 6000)


@pytest.mark.parametrize("at_once", [True, False])
def test_a_popular_system_prompt_spreads_while_each_conversation_stays(at_once):
    router, homes = pool(), {}
    for turn in range(1, 5):
        leases = []
        for user in range(100):
            leases.append(router.route(prompt(SYSTEM, text(user, 200 * turn), session=user), turn))
            assert homes.setdefault(user, leases[-1].worker) == leases[-1].worker
            if not at_once:
                leases[-1].release(turn)
        for lease in leases:
            lease.release(turn)
    assert max(Counter(homes.values()).values()) <= 1.5 * 100 / 4


def test_a_popular_system_prompt_spreads_over_very_many_idle_workers():
    router = pool(workers=64)
    leases = [
        serve(router, prompt(SYSTEM, text(user, 50), session=user), user) for user in range(640)
    ]
    counts = Counter(lease.worker for lease in leases)
    assert len(counts) > 56
    assert max(counts.values()) < 30


def test_prompts_that_differ_only_after_20000_tokens_are_told_apart():
    router, start = pool(workers=1), text("start", 20_000)
    serve(router, prompt(start, text("a", 4000)))
    other = serve(router, prompt(start, text("b", 4000)))
    assert 20_000 - 128 < other.predicted_cached_tokens <= 20_000
    assert serve(router, prompt(start, text("a", 5000))).predicted_cached_tokens == 24_000


def test_conversations_that_open_alike_each_return_to_their_own_worker():
    router, homes = pool(), {}
    for user, home in enumerate(["w0", "w1", "w2", "w3"]):
        others = set(router.stats()) - {home}
        router.route(prompt(SYSTEM, text(user, 4000), session="hi"), 0, others).release(0)
        homes[user] = home
    for user, home in homes.items():
        assert serve(router, prompt(SYSTEM, text(user, 4500), session="hi"), 1).worker == home


def test_scopes_share_no_cache():
    router = pool(workers=1)
    serve(router, prompt(SYSTEM, scope="model/salt-a"))
    assert serve(router, prompt(SYSTEM, scope="model/salt-b")).predicted_cached_tokens == 0
    assert serve(router, prompt(SYSTEM, scope="model/salt-a")).predicted_cached_tokens == 5984


@pytest.mark.parametrize("policy", ["warm", "round_robin", "least_loaded", "prefix_hash"])
def test_a_miss_is_recorded_at_dispatch_under_every_policy(policy):
    router = pool(policy=policy)
    first = router.route(prompt(text("a", 1024), session="a"), 0)
    others = set(router.stats()) - {first.worker}
    second = router.route(prompt(text("a", 2000), session="a"), 0, others)
    assert (first.predicted_cached_tokens, second.predicted_cached_tokens) == (0, 1024)


@pytest.mark.parametrize("start", [130, 400, 512, 3000])
@pytest.mark.parametrize("step", [3, 200, 5000])
def test_a_prompt_that_extends_an_earlier_one_follows_it_whatever_its_key(start, step):
    router = pool()
    for story in range(12):
        turns = [prompt(text(story, start + step * turn)) for turn in range(4)]
        assert len({serve(router, turn, story).worker for turn in turns}) == 1


def test_a_conversation_stays_when_a_cut_changes_its_tokens():
    router = pool()
    for user in range(12):
        before = serve(router, prompt(SYSTEM, text(user, 9000), session=user), user)
        after = serve(router, prompt(SYSTEM, text(("cut", user), 4000), session=user), user)
        assert before.worker == after.worker


@pytest.mark.parametrize("kv_usage", [0, 0.3])
def test_a_cut_conversation_does_not_leave_because_of_its_own_last_turn(kv_usage):
    router, homes = pool(workers=2, cache_tokens=11_600, block_tokens=32), set()
    for turn in range(40):
        history = text(turn // 5, 1900 + 400 * (turn % 5))
        lease = router.route(prompt(text("task", 20), history, session="one"), 5 * turn)
        router.observe(lease.worker, WorkerLoad(1, 0, kv_usage), 5 * turn + 4.5)
        lease.end_prefill(5 * turn + 4.6)
        lease.release(5 * turn + 4.99)
        homes.add(lease.worker)
    assert len(homes) == 1
