"""Routers that tell each other of their leases choose as one router does."""

from array import array
from dataclasses import replace
from random import Random

import msgspec

from gateway.simulator import EngineSpec
from router import Capacity, Change, Prefix, Router, RoutingConfig, Usage
from tests.bench import traffic
from tests.bench.routing import fleet, simulate

WORKERS = "abcd"


def prompt(tokens, seed=0, session=b"one"):
    ids = array("I", Random(seed).choices(range(50_000, 150_000), k=tokens))
    return Prefix.of(ids, scope="", session_id=session)


class Pair:
    """What `one` publishes reaches `other`, encoded, at each `deliver`."""

    def __init__(self):
        self.one, self.other = Router(RoutingConfig()), Router(RoutingConfig())
        self.sent = []
        self.one.publish = lambda change: self.sent.append(msgspec.msgpack.encode(change))
        for router in (self.one, self.other):
            for name in WORKERS:
                router.add(name, Capacity(cache_tokens=100_000), 0)

    def deliver(self, now):
        while self.sent:
            self.other.apply("one", msgspec.msgpack.decode(self.sent.pop(0), type=Change), now)


def test_a_conversation_is_found_where_a_replica_put_it():
    for worker in WORKERS:
        pair = Pair()
        for turn in (1, 2):
            lease = pair.one.route(prompt(2000 * turn), turn, exclude=set(WORKERS) - {worker})
            lease.release(turn, Usage(2000 * turn, lease.predicted_cached_tokens, 10))
        pair.deliver(3)
        assert pair.other.stats()[worker] == pair.one.stats()[worker]
        lease = pair.other.route(prompt(6000), 4)
        assert (lease.worker, lease.reason) == (worker, "same_conversation")
        assert lease.predicted_cached_tokens == 4000 // 128 * 128


def test_a_replicas_open_requests_are_load_until_it_is_forgotten():
    pair = Pair()
    for number in range(6):
        pair.one.route(prompt(0), 0, exclude="d")
        pair.one.route(prompt(3000, number, b"%d" % number), 0, exclude="d")
    pair.deliver(0)
    leases = [pair.other.route(prompt(0), 0) for _ in range(2)]
    assert [lease.worker for lease in leases] == ["d", "d"]
    own = [(s.in_flight, s.prefill_tokens) for s in pair.other.stats().values()]
    assert own == [(0, 0), (0, 0), (0, 0), (2, 0)]
    pair.other.forget("one", 1)
    assert {pair.other.route(prompt(0), 1).worker for _ in range(6)} == set("abc")


def test_a_prompt_that_both_send_at_once_evicts_nothing():
    pair = Pair()
    pair.other.route(prompt(20_000, 1, b"old"), 0, exclude="bcd").release(0)
    first, second = (r.route(prompt(5000), 1, exclude="bcd") for r in (pair.one, pair.other))
    first.release(2, Usage(5000, 0, 1))
    second.release(2, Usage(5000, 4992, 1))
    before = pair.other.stats()["a"]
    pair.deliver(2)
    assert replace(pair.other.stats()["a"], seats=0, seated_tokens=0) == replace(
        before, seats=0, seated_tokens=0
    )


def test_a_change_holds_no_token_ids():
    pair, prefix = Pair(), prompt(1000)
    pair.one.route(prefix, 0).release(1)
    ids = array("I", prefix.packed_ids)
    forms = [ids[:2].tobytes(), msgspec.msgpack.encode(ids[:2].tolist())[1:]]
    assert pair.sent and not any(form in message for form in forms for message in pair.sent)
    assert sum(map(len, pair.sent)) < 250


def test_on_overfull_caches_four_replicas_compute_what_one_gateway_does():
    def prefill(**options):
        clients = traffic.clients(["rollouts"], 24, 0)
        engines = fleet(EngineSpec(cache_tokens=65_536, block_tokens=64), 4)
        results = simulate(clients, RoutingConfig(), engines, until=60, **options)
        return sum(r.prompt_tokens - r.cached_tokens for r in results) / len(results)

    assert prefill(replicas=4, sharing_seconds=0.04) < 1.15 * prefill()
