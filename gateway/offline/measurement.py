"""A few timed requests to a real worker give the simulator its speeds and its cache size."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import inf
from random import Random
from statistics import median
from typing import NamedTuple

import aiohttp
import msgspec

from gateway.base.errors import UsageError
from gateway.config import Config
from gateway.protocols.chat import CHAT
from gateway.simulator import EngineSpec
from gateway.workers.card import ModelCard, parse_card
from gateway.workers.connections import Connections, describe_failure
from gateway.workers.scrape import Scrape, fetch_scrape
from router import Capacity

SHORT_TOKENS, BATCH_REQUESTS = 8, 8
_FIRST_PIECE_TOKENS, _PIECE_SECONDS = 64, 0.5
"""A prompt grows by pieces. Their size doubles until one takes this long, or eight fill it."""
_MOST_TOKENS, _LEAST_PIECES = 65_536, 8
_ENOUGH_PIECES, _ENOUGH_SECONDS = 24, 30
_REPEATS, _OUTPUT_TOKENS, _TIMEOUT_SECONDS = 5, 7, 120
_ORDINARY_IDS = range(1024, 8192)


class Timing(NamedTuple):
    prompt_tokens: int
    cached_tokens: int
    first_token_seconds: float
    token_seconds: float


@dataclass(frozen=True)
class Measurement:
    card: ModelCard
    scrape: Scrape
    spec: EngineSpec
    """It has the measured speeds, and nothing about the cache."""


async def measure(url: str, config: Config) -> Measurement:
    connections = Connections(config)
    try:
        card = parse_card(await connections.probe(f"{url}/v1/models"))
        scrape = await fetch_scrape(connections, url) or Scrape()
        if scrape.load and (busy := scrape.load.running + scrape.load.waiting):
            raise ValueError(f"it is serving {busy} requests, which would slow the measurement")
        spec = await _Stopwatch(url, card, scrape.capacity, connections).run()
    except (aiohttp.ClientError, TimeoutError) as error:
        unauthorized = isinstance(error, aiohttp.ClientResponseError) and error.status == 401
        hint = "; give a --config with its worker_key" if unauthorized else ""
        raise UsageError(f"{url}: {describe_failure(error)}{hint}") from None
    except ValueError as error:
        raise UsageError(f"{url} cannot be measured: {error}") from None
    finally:
        await connections.close()
    return Measurement(card, scrape, spec)


def fit_speeds(short: Timing, batched: Timing, pieces: Sequence[Timing]) -> EngineSpec:
    """Fit the timings of a short prompt, alone and in a batch, and of a prompt as it grew."""
    overhead = short.first_token_seconds
    prefill, prefill_doubles_at = _line(
        [(t.cached_tokens + t.prompt_tokens) / 2 for t in pieces],
        [(t.first_token_seconds - overhead) / (t.prompt_tokens - t.cached_tokens) for t in pieces],
    )
    if prefill <= 0:
        raise ValueError("a long prompt took no longer than a short one")
    decodes = [short, *pieces]
    decode, decode_doubles_at = _line(
        [t.prompt_tokens for t in decodes], [t.token_seconds for t in decodes]
    )
    slowdown = (batched.token_seconds / short.token_seconds - 1) / (BATCH_REQUESTS - 1)
    return EngineSpec(
        request_seconds=overhead,
        prefill_tokens_per_second=1 / prefill,
        prefill_half_speed_tokens=prefill_doubles_at,
        output_token_seconds=decode,
        decode_half_speed_requests=1 / slowdown if slowdown > 0 else inf,
        decode_half_speed_tokens=decode_doubles_at,
    )


def _line(depths: Sequence[float], costs: Sequence[float]) -> tuple[float, float]:
    """Return a token's cost at depth 0, and the depth at which it doubles.

    The slope is the median over all pairs (Theil and Sen), which a few slow requests do not move.
    """
    pairs = combinations(zip(depths, costs, strict=True), 2)
    slope = median((b[1] - a[1]) / (b[0] - a[0]) for a, b in pairs if a[0] != b[0])
    base = median(cost - slope * depth for depth, cost in zip(depths, costs, strict=True))
    return (base, base / slope) if slope > 0 and base > 0 else (median(costs), inf)


@dataclass(frozen=True)
class _Stopwatch:
    url: str
    card: ModelCard
    capacity: Capacity
    connections: Connections

    async def run(self) -> EngineSpec:
        most = min(_MOST_TOKENS, (self.card.window or _MOST_TOKENS) - 2 * _OUTPUT_TOKENS)
        if most < 4 * _FIRST_PIECE_TOKENS:
            raise ValueError(f"its window of {self.card.window} tokens is too small")
        await self._time(_new_ids(SHORT_TOKENS))  # a worker's first request is slow
        size = _FIRST_PIECE_TOKENS
        while 2 * size * _LEAST_PIECES <= most:
            if (await self._time(_new_ids(size))).first_token_seconds > _PIECE_SECONDS:
                break
            size *= 2
        pieces = await self._grow(size, most)
        return fit_speeds(await self._short(1), await self._short(BATCH_REQUESTS), pieces)

    async def _grow(self, size: int, most: int) -> list[Timing]:
        """Extend a cached prompt as a conversation does, and start again when it is full."""
        ends_at = time.perf_counter() + _ENOUGH_SECONDS
        ids: list[int] = []
        pieces: list[Timing] = []
        while len(pieces) < (_ENOUGH_PIECES if time.perf_counter() < ends_at else _LEAST_PIECES):
            kept = ids if len(ids) + size <= most else []
            ids = kept + _new_ids(size)
            pieces.append(await self._time(ids, len(kept)))
        return pieces

    async def _short(self, at_once: int) -> Timing:
        timings: list[Timing] = []
        for _ in range(_REPEATS):
            prompts = (_new_ids(SHORT_TOKENS) for _ in range(at_once))
            timings += await asyncio.gather(*map(self._time, prompts))
        first = median(timing.first_token_seconds for timing in timings)
        return Timing(SHORT_TOKENS, 0, first, median(timing.token_seconds for timing in timings))

    async def _time(self, ids: list[int], repeated_tokens: int = 0) -> Timing:
        body = {
            "model": self.card.name,
            "prompt": ids,
            "max_tokens": _OUTPUT_TOKENS,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        url, headers = f"{self.url}/v1/completions", {"X-data-parallel-rank": "0"}
        encoded, times, usage = msgspec.json.encode(body), [], None
        sent_at = time.perf_counter()
        async with (
            asyncio.timeout(_TIMEOUT_SECONDS),
            await self.connections.send(url, encoded, headers) as reply,
        ):
            reply.raise_for_status()
            async for line in reply.content:
                if line.startswith(b"data: {"):
                    times.append(time.perf_counter())
                    usage = CHAT.parse_event(line.removeprefix(b"data: ")).usage or usage
        if not usage or usage.output_tokens < 2 or len(times) < 2:
            raise ValueError("it did not stream a completion with its usage")
        if (cached := usage.cached_tokens) is None:
            whole_blocks = repeated_tokens - repeated_tokens % self.capacity.block_tokens
            cached = 0 if self.capacity.cache_tokens == 0 else whole_blocks
        token_seconds = (times[-1] - times[0]) / (usage.output_tokens - 1)
        return Timing(len(ids), min(cached, repeated_tokens), times[0] - sent_at, token_seconds)


def _new_ids(tokens: int) -> list[int]:
    """Return ids that no worker has cached. Every vocabulary has these."""
    return Random().choices(_ORDINARY_IDS, k=tokens)
