"""A worker's speeds are measured, and the simulated engine runs at them."""

import asyncio
from array import array
from dataclasses import asdict
from math import inf

import pytest

from gateway.offline.measurement import BATCH_REQUESTS, SHORT_TOKENS, Timing, fit_speeds
from gateway.simulator import Client, EngineSpec, SimulatedEngine, Turn, play
from router import Prefix, RoutingConfig
from tests.gateway.diagnostics.traffic import write_lines
from tests.support.rig import ask


def test_the_fit_recovers_the_speeds_behind_the_timings():
    spec = EngineSpec(
        prefill_tokens_per_second=20_000,
        prefill_half_speed_tokens=30_000,
        output_token_seconds=0.008,
        decode_half_speed_requests=90,
        decode_half_speed_tokens=120_000,
        request_seconds=0.02,
    )

    def timing(cached, tokens, requests=1, slowdown=1):
        first = spec.request_seconds + spec.prefill_seconds(cached, tokens)
        step = spec.step_seconds([tokens] * requests)
        return Timing(tokens, cached, first * slowdown, step * slowdown)

    # Two of the pieces are disturbed.
    pieces = [timing(n * 4096, (n + 1) * 4096, 1, 3 if n in (2, 15) else 1) for n in range(16)]
    fitted = fit_speeds(timing(0, SHORT_TOKENS), timing(0, SHORT_TOKENS, BATCH_REQUESTS), pieces)
    assert asdict(fitted) == pytest.approx(asdict(spec), rel=0.03)


def test_noise_gives_no_negative_cost():
    pieces = [Timing(1000, 0, 1.2, 0.009), Timing(2000, 1000, 1.0, 0.008)]
    fitted = fit_speeds(Timing(8, 0, 0.1, 0.01), Timing(8, 0, 0.1, 0.009), pieces)
    assert fitted.prefill_tokens_per_second == pytest.approx(1000)
    assert fitted.prefill_half_speed_tokens == inf
    assert fitted.decode_half_speed_tokens == fitted.decode_half_speed_requests == inf


def turn(token, output_tokens=1):
    """Each takes a second to prefill."""
    return Turn(Prefix.of(array("I", [token] * 1000), scope=""), output_tokens)


def on_one_engine(*clients):
    spec = EngineSpec(
        prefill_tokens_per_second=1000, decode_half_speed_requests=inf, shares_steps=True
    )
    return list(play(clients, [SimulatedEngine(spec)], RoutingConfig()))


def test_a_prefill_delays_the_replies_that_are_running():
    clients = Client([turn(1, 101), turn(2)]), Client([turn(3)], start_at=1.5)
    _, intruder, following = on_one_engine(*clients)
    assert intruder.first_token_at == pytest.approx(1.5 + 0.005 + 1.01)
    assert following.arrived_at == pytest.approx(1.01 + 1 + 1)  # its prefill, reply, the other's


def test_prompts_that_wait_together_share_a_step_until_it_is_full():
    served = on_one_engine(*(Client([turn(n)], start_at=n / 100) for n in range(11)))
    times = [each.first_token_at for each in served]
    assert times == pytest.approx([1.01, *[1.02 + 8.192] * 8, 1.02 + 9, 1.03 + 10])


@pytest.fixture
def measured(warmgate, tmp_path):
    async def run(command, url, *flags):
        file = write_lines(tmp_path / "in.jsonl", [ask()])
        flags += ("--concurrency", 1, "--worker", url, "--json")
        return await asyncio.to_thread(warmgate, command, file, *flags)

    return run


async def test_the_cache_and_the_window_come_from_the_worker(rig, measured):
    speeds = {"prefill_tokens_per_second": 500, "output_token_seconds": 0.001}
    (url,) = await rig.simulated(1, window=600, cache_tokens=6400, block_tokens=32, **speeds)
    found = (await measured("replay", url, "--decode-speed", 4)).json
    assert found["runs"][0]["window"] == 600
    worker = found["worker"]
    assert (worker["cache_tokens"], worker["block_tokens"]) == (6400, 32)
    assert worker["output_token_seconds"] == 0.25
    assert worker["request_seconds"] >= SHORT_TOKENS / 500


async def test_a_worker_that_cannot_be_measured_is_named(rig, measured):
    (url,) = await rig.simulated(1, output_token_seconds=3600)
    result = await measured("plan", f"{url}/elsewhere")
    assert (result.code, result.out) == (2, "")
    assert "/v1/models answered 404" in result.err

    client = await rig.client(url, url)
    async with client.open(ask(stream=True)) as reply:
        await reply.content.readline()
        assert "it is serving 1 requests" in (await measured("plan", url)).err
