"""Simulated workers on which prefill slows decode, behind the real routers, in simulated time."""

import heapq
from collections import Counter, deque
from dataclasses import dataclass
from itertools import count
from types import coroutine

from gateway.simulator.cache import BlockCache
from router import Capacity, Prefix, Router, RoutingConfig, Usage

BLOCK_TOKENS = 64


@dataclass(frozen=True)
class Costs:
    cache_tokens: int = 524_288
    prefill_tokens_per_second: float = 30_000
    step_seconds: float = 0.01
    """A step reads the weights once, whatever is in it."""
    decode_seconds: float = 0.0002
    """Each decoding request adds this to a step."""
    chunk_tokens: int = 8192
    """A step prefills at most this many, as with vLLM's --max-num-batched-tokens."""
    split_seconds: float = 0.015
    """The second request is sent, parsed and tokenized."""
    transfer_tokens_per_second: float = 200_000
    """128 KiB of KV for each token, over a link of 200 Gbit/s."""


class Clock:
    """Runs coroutines that await `sleep`, or `wait` for another's `wake`."""

    def __init__(self):
        self.now, self._due, self._order = 0.0, [], count()

    def wake(self, process, seconds=0.0):
        heapq.heappush(self._due, (self.now + seconds, next(self._order), process))

    @coroutine
    def wait(self, register):
        yield register

    def sleep(self, seconds):
        return self.wait(lambda process: self.wake(process, seconds))

    def run(self):
        while self._due:
            self.now, _, process = heapq.heappop(self._due)
            try:
                process.send(None)(process)
            except StopIteration:
                continue


class Engine:
    """An engine batches continuously: a step decodes for every request, and prefills a chunk."""

    def __init__(self, clock, costs, gaps):
        self._clock, self._costs, self._gaps = clock, costs, gaps
        self._cache = BlockCache(costs.cache_tokens, BLOCK_TOKENS)
        self._wanting_blocks, self._prefilling, self._decoding = deque(), deque(), []
        self._steps, self._is_running, self._order = 0, False, count()
        self._link_free_at = 0.0

    async def allocate(self, ids):
        """Wait in turn for KV blocks. Return their hashes, and the tokens that were cached."""
        hashes = self._cache.hashes(ids, "")
        if self._wanting_blocks or not self._cache.can_allocate(hashes):
            granted = []
            await self._clock.wait(lambda p: self._wanting_blocks.append((p, ids, hashes, granted)))
            return granted[0]
        return self._take(ids, hashes)

    def release(self, hashes):
        self._cache.release(hashes)
        while self._wanting_blocks and self._cache.can_allocate(self._wanting_blocks[0][2]):
            process, ids, hashes, granted = self._wanting_blocks.popleft()
            granted.append(self._take(ids, hashes))
            self._clock.wake(process)

    async def pull(self, tokens):
        """Transfers share the engine's link, and do not hold up its steps."""
        seconds = tokens / self._costs.transfer_tokens_per_second
        self._link_free_at = max(self._link_free_at, self._clock.now) + seconds
        await self._clock.sleep(self._link_free_at - self._clock.now)

    async def prefill(self, tokens):
        self._start()
        await self._clock.wait(lambda process: self._prefilling.append([tokens, process]))

    async def decode(self, tokens):
        if tokens > 0:
            self._start()
            last = self._steps + tokens, next(self._order)
            await self._clock.wait(lambda process: heapq.heappush(self._decoding, (*last, process)))

    def _take(self, ids, hashes):
        cached = self._cache.cached_tokens(hashes[: (len(ids) - 1) // BLOCK_TOKENS])
        self._cache.allocate(hashes)
        return hashes, cached

    def _start(self):
        if not self._is_running:
            self._is_running = True
            self._clock.wake(self._run())

    async def _run(self):
        clock, costs = self._clock, self._costs
        while self._prefilling or self._decoding:
            room, done, batch = costs.chunk_tokens, [], len(self._decoding)
            while self._prefilling and room:
                prompt = self._prefilling[0]
                taken = min(room, prompt[0])
                prompt[0], room = prompt[0] - taken, room - taken
                if not prompt[0]:
                    done.append(self._prefilling.popleft()[1])
            seconds = costs.step_seconds + batch * costs.decode_seconds
            seconds += (costs.chunk_tokens - room) / costs.prefill_tokens_per_second
            await clock.sleep(seconds)
            self._steps += 1
            self._gaps[seconds] += batch
            while self._decoding and self._decoding[0][0] <= self._steps:
                done.append(heapq.heappop(self._decoding)[2])
            for process in done:
                clock.wake(process)
            await clock.sleep(0)  # so that they join the next step
        self._is_running = False


@dataclass(frozen=True)
class Served:
    is_split: bool
    first_token_seconds: float
    total_seconds: float


class Cluster:
    """A cluster serves a request as the gateway does. `gaps` counts the times between tokens."""

    def __init__(self, decoders, prefillers, mode, costs):
        self.clock, self.gaps, self.served = Clock(), Counter(), []
        self._mode, self._costs, self._engines = mode, costs, {}
        self._decoders = self._pool("decoder", decoders)
        self._prefillers = self._pool("prefiller", prefillers)

    def play(self, clients, until):
        async def client(asks):
            for ask in asks:
                await self.clock.sleep(ask.pause_seconds)
                if self.clock.now > until:
                    return
                await self._serve(ask)

        async def start():
            for start_at, asks in clients:
                if start_at > until:
                    return
                await self.clock.sleep(start_at - self.clock.now)
                self.clock.wake(client(asks))

        self.clock.wake(start())
        self.clock.run()

    def _pool(self, role, workers):
        router = Router(RoutingConfig())
        for name in (f"{role}-{number}" for number in range(workers)):
            router.add(name, Capacity(BLOCK_TOKENS, self._costs.cache_tokens), 0)
            self._engines[name] = Engine(self.clock, self._costs, self.gaps)
        return router

    async def _serve(self, ask):
        clock, ids, arrived_at = self.clock, ask.ids, self.clock.now
        prefix = Prefix.of(ids, scope="", session_id=ask.conversation.encode())
        decode = await self._decoders.acquire(prefix, lambda: clock.now, clock.sleep)
        prefill = self._prefillers.route_prefill(prefix, decode, self._mode, clock.now)
        if prefill:
            prefiller = self._engines[prefill.worker]
            held, cached = await prefiller.allocate(ids)
            await prefiller.prefill(len(ids) - cached)
            prefill.release(clock.now, Usage(len(ids), cached, 1))
            await clock.sleep(self._costs.split_seconds)
        decoder = self._engines[decode.worker]
        hashes, cached = await decoder.allocate(ids)
        if prefill:
            await decoder.pull(len(ids) - cached)
            prefiller.release(held)
        await decoder.prefill(1 if prefill else len(ids) - cached)
        decode.end_prefill(first_token_at := clock.now)
        await decoder.decode(ask.output_tokens - 1)
        decoder.release(hashes)
        decode.release(clock.now, Usage(len(ids), cached, ask.output_tokens))
        times = first_token_at - arrived_at, clock.now - arrived_at
        self.served.append(Served(bool(prefill), *times))
