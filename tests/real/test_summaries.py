"""Summaries with a real engine, and replicas on a real Valkey."""

import asyncio
import json
import socket
import subprocess
import time
from contextlib import closing, suppress
from functools import partial

import pytest
from valkey import Valkey

from gateway.config.summary_store import StoreConfig
from gateway.summaries.valkey import ValkeyStore
from tests.budget.chats import say
from tests.gateway.summaries.stores import assert_first_writer_wins, assert_least_recently_used_goes
from tests.gateway.summaries.talk import (
    RECORD_OPENING,
    SETTINGS,
    STEP_TURN,
    SUMMARY_OPENING,
    SUMMARY_TURN,
    Summariser,
    talk,
)
from tests.real.programs import from_conda
from tests.support.rig import until

PASSWORD = "for-this-test"
CITIES = ("Lisbon", "Madrid", "Paris", "Berlin", "Vienna", "Prague", "Oslo", "Rome")


@pytest.fixture
def valkey(tmp_path, monkeypatch):
    """A server's process, and the settings that reach it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", PASSWORD, "--save", ""]
    monkeypatch.setenv("VALKEY_PASSWORD", PASSWORD)
    with subprocess.Popen(
        [from_conda("valkey-server") / "valkey-server", *flags], cwd=tmp_path
    ) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield (
                server,
                {"url": f"valkey://127.0.0.1:{port}", "password": {"env": "VALKEY_PASSWORD"}},
            )
        finally:
            server.kill()


def test_the_first_writer_wins(valkey):
    config = StoreConfig(**valkey[1])
    with closing(ValkeyStore(config)) as one, closing(ValkeyStore(config)) as other:
        assert_first_writer_wins(one, other)


def test_the_store_is_bounded_and_a_read_puts_off_expiry(valkey):
    config = StoreConfig(**valkey[1], max_entries=3)
    with (
        closing(ValkeyStore(config)) as store,
        Valkey.from_url(config.url, password=PASSWORD) as raw,
    ):
        assert_least_recently_used_goes(store)
        raw.expire("warmgate:v1:a", 100)
        store.read(["a"])
        assert raw.ttl("warmgate:v1:a") > 100
        assert raw.dbsize() == 4


async def test_two_gateways_forward_the_same_bytes_and_outlive_their_store(rig, valkey):
    server, store = valkey
    summariser = Summariser(await rig.stub(window=8192))
    settings = {"context_budget": SETTINGS, "summary_store": store}
    one, other = [await rig.gateway(summariser.worker, **settings) for _ in range(2)]

    async def written():
        return sum([await g.metric("summaries_total", result="written") for g in (one, other)])

    async def all_are_written():
        return await written() == len(summariser.briefs) > 0

    for turn in range(2 * STEP_TURN + 2):
        sent = await summariser.forwarded(one, talk(turn))
        assert await summariser.forwarded(other, talk(turn)) == sent
        assert (SUMMARY_OPENING.encode() in sent) == (turn >= STEP_TURN)
        if turn >= SUMMARY_TURN:
            await until(all_are_written)

    server.kill()
    for turn in range(2 * STEP_TURN + 2, 3 * STEP_TURN + 2):
        sent = await summariser.forwarded(one, talk(turn))
        assert await summariser.forwarded(other, talk(turn)) == sent
        assert RECORD_OPENING.encode() in sent
    assert await one.metric("summaries_store_errors_total") > 0


async def test_losing_the_summariser_fails_no_request(rig, valkey):
    main, small = Summariser(await rig.stub()), await rig.stub(model="small")
    budget = {"summaries": SETTINGS["summaries"] | {"model": "small"}}
    gateway = await rig.gateway(main.worker, small, context_budget=budget, summary_store=valkey[1])
    await small.stop()
    for turn in range(STEP_TURN + 2):
        sent = await main.forwarded(gateway, talk(turn) | {"model": "stub"})
    assert RECORD_OPENING.encode() in sent
    await until(lambda: gateway.metric("summaries_total", result="failed"))


def trip(turns, salt):
    messages = [say("user", "I am planning a trip by train. I never take night trains.")]
    for number, city in enumerate(CITIES[:turns]):
        reply = (
            f"I have booked the morning train to {city}, with a seat by the window. The journey "
            f"takes {number + 3} hours, with a dining car. Your hotel in {city} is near the "
            "station, breakfast is included, and you can leave your luggage there before noon. "
            "The old town is a short walk away, and most museums open at ten."
        )
        messages += [say("assistant", reply), say("user", "Good. Book the next city.")]
    return {"messages": messages, "max_tokens": 1, "cache_salt": salt}


async def test_a_real_engine_writes_a_summary_that_a_later_turn_uses(rig, engine_pair, tmp_path):
    store = {"path": tmp_path / "summaries.sqlite"}
    gateway = await rig.gateway(engine_pair[0], context_budget=SETTINGS, summary_store=store)

    async def has_ended(attempt):
        await asyncio.sleep(0.5)
        return await gateway.metric("summaries_total") == attempt

    # So small a model often runs past the limit. A new salt is not held back for earlier failures.
    for attempt in range(1, 16):
        salt = f"attempt {attempt}"
        assert (await gateway.post(trip(SUMMARY_TURN, salt))).status == 200
        await until(partial(has_ended, attempt), 200)
        assert not await gateway.metric("summaries_total", result="failed")
        if await gateway.metric("summaries_total", result="written"):
            break
    reply = await gateway.post(trip(STEP_TURN, salt))
    report = (await gateway.post(trip(STEP_TURN, salt), "/v1/budget")).json
    assert f"{SUMMARY_OPENING}\\nUser context: " in json.dumps(report["messages"])
    assert (
        reply.json["usage"]["prompt_tokens"] == report["prompt_tokens"] < report["original_tokens"]
    )
    assert await gateway.metric("summaries_steps_total", result="used") == 1
    assert await gateway.metric("summaries_tokens_total", kind="output") > 0
