"""A simulated engine models vLLM's cache and timing. It does no I/O: time is an argument."""

from array import array
from dataclasses import dataclass, field

from gateway.simulator.cache import BlockCache
from router import WorkerLoad

_HALF_SPEED_REQUESTS = 32
"""With this many others in the batch, an output token takes twice as long."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EngineSpec:
    window: int = 32_768
    cache_tokens: int = 131_072
    """0 turns prefix caching off."""
    block_tokens: int = 16
    prefill_tokens_per_second: float = 30_000
    output_token_seconds: float = 0.01
    """An output token takes this long in a request that runs alone."""


@dataclass(frozen=True, slots=True, eq=False)
class EngineRequest:
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    first_token_at: float
    token_seconds: float
    hashes: list[int] = field(repr=False)

    @property
    def done_at(self) -> float:
        return self.first_token_at + max(0, self.output_tokens - 1) * self.token_seconds


class SimulatedEngine:
    """The engine prefills prompts one at a time, so a request's times are known on arrival.

    A prompt waits while running requests hold the KV blocks that it needs. Preemption is not
    modelled, and output tokens take no blocks.
    """

    def __init__(self, spec: EngineSpec) -> None:
        self.spec = spec
        self.cache = BlockCache(spec.cache_tokens, spec.block_tokens)
        self.prompt_tokens = self.cached_tokens = self.decode_steps = 0
        self.decode_seconds = 0.0
        self._requests: set[EngineRequest] = set()
        self._holding: set[EngineRequest] = set()
        self._prefill_ends_at = float("-inf")

    def admit(
        self, ids: "array[int] | memoryview", now: float, *, output_tokens: int, salt: str = ""
    ) -> EngineRequest:
        spec = self.spec
        hashes = self.cache.hashes(ids, salt)
        starts_at, running = self._wait_for_blocks(hashes, max(now, self._prefill_ends_at))
        # The last token is always computed, for its logits.
        usable = max(0, len(ids) - 1) // spec.block_tokens
        cached = self.cache.cached_tokens(hashes[:usable])
        self.cache.allocate(hashes)
        prefill_seconds = (len(ids) - cached) / spec.prefill_tokens_per_second
        self._prefill_ends_at = first_at = starts_at + prefill_seconds
        token_seconds = spec.output_token_seconds * (1 + running / _HALF_SPEED_REQUESTS)
        request = EngineRequest(len(ids), cached, output_tokens, first_at, token_seconds, hashes)
        self._requests.add(request)
        self._holding.add(request)
        self.prompt_tokens += len(ids)
        self.cached_tokens += cached
        self.decode_steps += max(0, output_tokens - 1)
        self.decode_seconds += request.done_at - first_at
        return request

    def finish(self, request: EngineRequest) -> None:
        """Free the blocks of a request that has finished or was aborted."""
        self._requests.remove(request)
        self._release(request)

    def load(self, now: float) -> WorkerLoad:
        running = [request for request in self._requests if request.first_token_at <= now]
        return WorkerLoad(len(running), len(self._requests) - len(running), self.cache.usage)

    def _wait_for_blocks(self, hashes: list[int], starts_at: float) -> tuple[float, int]:
        """Return when a prompt can start, and how many requests will still be running then."""
        for request in sorted(self._holding, key=lambda request: request.done_at):
            if request.done_at > starts_at and self.cache.can_allocate(hashes):
                break
            starts_at = max(starts_at, request.done_at)
            self._release(request)
        return starts_at, len(self._holding)

    def _release(self, request: EngineRequest) -> None:
        if request in self._holding:
            self._holding.remove(request)
            self.cache.release(request.hashes)
