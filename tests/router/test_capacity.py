"""The router learns what a cache really holds from the hits that its engine confirms."""

import pytest

from gateway.simulator import EngineSpec, SimulatedEngine
from router import Capacity, Usage, WorkerLoad, kv_events
from tests.router.prompts import pool, prompt, serve, text
from tests.router.test_reservations import crowded, turn

STATED_TOKENS = 40_000


def learned_tokens(true_tokens, conversations):
    """Return the size that is believed after conversations have returned in a random order."""
    router = pool(workers=1, cache_tokens=STATED_TOKENS, block_tokens=128)
    engine = SimulatedEngine(EngineSpec(cache_tokens=true_tokens, block_tokens=128))
    for now, number in enumerate(text("order", 400)):
        user = number % conversations
        ids = text(user, 3000 + now)
        request = engine.admit(ids, now, output_tokens=0)
        engine.finish(request)
        serve(router, prompt(ids, session=user), now, request.cached_tokens)
    return router.stats()["w0"].cache_tokens


@pytest.mark.parametrize(("multiple", "conversations"), [(0.45, 12), (1, 20), (8, 130)])
def test_the_true_size_is_learned(multiple, conversations):
    true_tokens = int(multiple * STATED_TOKENS)
    assert learned_tokens(true_tokens, conversations) == pytest.approx(true_tokens, rel=0.2)


def test_a_learned_size_outlasts_a_health_check_but_not_a_new_stated_size():
    router = pool(workers=1, cache_tokens=STATED_TOKENS)
    serve(router, turn("a", 1000))
    serve(router, turn("a", 1100), cached_tokens=0)
    router.add("w0", Capacity(16, STATED_TOKENS), 0)
    assert router.stats()["w0"].cache_tokens == 0.75 * STATED_TOKENS
    router.add("w0", Capacity(16, STATED_TOKENS, offload_tokens=90_000), 0)
    assert router.stats()["w0"].cache_tokens == 90_000


def test_a_miss_says_nothing_of_what_was_released_while_its_prompt_ran():
    router = pool(workers=1)
    slow = router.route(prompt(text("slow", 1024), session="slow"), 0)
    serve(router, prompt(text("quick", 1024), session="quick"), 1)
    slow.release(2)
    serve(router, prompt(text("slow", 2000), session="slow"), 3, cached_tokens=0)
    assert router.forecast(prompt(text("quick", 2000)), 3).cached_tokens == 1024


def test_nobody_waits_for_blocks_that_a_worker_turns_out_to_keep():
    router, now, sent = pool(workers=1, cache_tokens=36_000), 0, {}
    for number in range(40):
        for user in range(5):
            prefix = turn(user, 8000 + number)
            lease = router.admit(prefix, now)
            assert lease, "it was made to wait"
            lease.release(now := now + 0.1, Usage(prefix.tokens, sent.get(user, 0) // 16 * 16, 0))
            sent[user] = prefix.tokens
    assert lease.predicted_cached_tokens > 10_000


def test_a_cpu_hit_is_worth_less_than_a_gpu_hit_and_more_than_a_miss():
    def chosen(holders, user):
        router = pool(workers=3, cache_tokens=10_000, offload_tokens=1_000_000)
        for name in holders:
            others = set(router.stats()) - {name}
            router.route(prompt(text("doc", 8000), text(name, 9), session=name), 0, others).release(
                0
            )
        router.route(prompt(text("other", 10_000)), 0, {"w1", "w2"}).release(0)
        for stranger in range(8):  # so that the document is not most of the traffic
            serve(router, prompt(text(stranger, 10), session=stranger))
        return serve(router, prompt(text("doc", 8000), text(user, 50), session=user)).worker

    assert {chosen(["w0"], user) for user in "abcdef"} == {"w0"}
    assert {chosen(["w0", "w1"], user) for user in "abcdef"} == {"w1"}


def test_a_worker_without_checkpoints_is_expected_to_hit_only_where_a_prompt_ended():
    router, system = pool(workers=1), text("system", 5952)
    for user in range(8):
        lease = serve(router, prompt(system, text(user, 1000), session=user), cached_tokens=0)
    assert lease.predicted_cached_tokens == 0
    assert serve(router, prompt(system, text(7, 1500), session=7)).predicted_cached_tokens > 6900
    assert router.stats()["w0"].cache_tokens == 1 << 20


def test_a_small_first_event_does_not_fix_the_block_size():
    router, ids, gpu = pool(workers=1, block_tokens=512), text("a", 1025), kv_events.Tier.GPU
    (handle,) = router.kv_event_handlers("w0")
    handle(kv_events.BlockStored([9], None, text("short", 16), "model", gpu))
    handle(kv_events.BlockStored([1, 2], None, ids[:1024], "model", gpu))
    assert router.forecast(prompt(ids), 0).cached_tokens == 1024


def test_other_gateways_prompts_do_not_shrink_the_size():
    router, now = crowded()
    for second in range(20):
        router.observe("w0", WorkerLoad(5, 0), now + second)
    serve(router, turn(4, 8100), now + 20, cached_tokens=0)
    assert router.stats()["w0"].cache_tokens == 36_000
