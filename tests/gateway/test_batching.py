"""Fewer, larger events when the event loop is busy."""

import asyncio
import time

from gateway.pipeline import batching
from gateway.pipeline.batching import Batching
from gateway.simulator.replies import WORD
from tests.support.rig import ask, until


def test_batching_starts_near_saturation_and_stops_when_the_load_is_gone():
    cpu_seconds, intervals = 0, []
    policy, now = Batching(lambda: cpu_seconds), time.monotonic()
    for load in (0.0, 0.5, 0.7, 0.3, 0.1, 0.5):
        cpu_seconds, now = cpu_seconds + load, now + 1
        intervals.append(policy.stream_interval(0.011, now))
    assert intervals == [1, 1, 5, 5, 1, 1]


def test_a_slow_or_unknown_worker_is_not_batched():
    policy, now = Batching(iter([0, 1]).__next__), time.monotonic() + 1
    assert [policy.stream_interval(gap, now) for gap in (0.025, 0.2, None)] == [2, 1, 1]


async def test_a_busy_gateway_asks_for_fewer_events_unless_there_are_tools(rig, monkeypatch):
    workers = await rig.simulated(1, output_token_seconds=0.011, reply_tokens=11)
    gateway = await rig.gateway(*workers)

    async def event_tokens(**fields):
        _, *chunks, _ = (await gateway.post(ask(stream=True, **fields))).events
        return [chunk["choices"][0]["delta"]["content"].count(WORD) for chunk in chunks]

    async def batched():
        return await event_tokens() == [1, 5, 5]

    def busy_above(load):
        monkeypatch.setattr(batching, "BUSY_LOAD", load)
        monkeypatch.setattr(batching, "CALM_LOAD", load)

    busy_above(0)
    await until(batched)
    assert await event_tokens(stream_interval=1) == [1] * 11
    tools = [{"type": "function", "function": {"name": "read"}}]
    assert await event_tokens(tools=tools) == [1] * 11
    busy_above(2)
    await asyncio.sleep(batching.SAMPLE_SECONDS)
    assert await event_tokens() == [1] * 11
