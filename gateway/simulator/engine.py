"""A simulated engine models vLLM's cache and timing. It does no I/O: time is an argument."""

from array import array
from dataclasses import dataclass, field
from math import inf

from gateway.simulator.cache import BlockCache
from router import WorkerLoad, cache_scope, kv_events

_STEP_TOKENS = 8192
"""vLLM's `--max-num-batched-tokens` is this by default on large GPUs."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EngineSpec:
    window: int = 32_768
    cache_tokens: int = 131_072
    """0 turns prefix caching off."""
    block_tokens: int = 16
    prefill_tokens_per_second: float = 30_000
    """The first tokens of a prompt are computed at this speed."""
    prefill_half_speed_tokens: float = inf
    """After this many tokens, attention makes a prompt token take twice as long."""
    output_token_seconds: float = 0.01
    """An output token takes this long in a request that runs alone."""
    decode_half_speed_requests: float = 32
    """With this many others in the batch, an output token takes twice as long."""
    decode_half_speed_tokens: float = inf
    """It also does when the prompts of the batch hold this many tokens."""
    request_seconds: float = 0
    """The shortest prompt has its first token after this long."""
    shares_steps: bool = False
    """Waiting prompts and running replies share each step, as in vLLM. A request's times then
    grow after its arrival, which `play` follows and a `SimulatedWorker` does not."""

    def prefill_seconds(self, cached_tokens: int, prompt_tokens: int) -> float:
        slowdown = 1 + (cached_tokens + prompt_tokens) / 2 / self.prefill_half_speed_tokens
        return (prompt_tokens - cached_tokens) * slowdown / self.prefill_tokens_per_second

    def step_seconds(self, prompt_tokens: list[int]) -> float:
        """Return the time of one decode step for a batch with prompts of these lengths."""
        others = (len(prompt_tokens) - 1) / self.decode_half_speed_requests
        attention = sum(prompt_tokens) / self.decode_half_speed_tokens
        return self.output_token_seconds * (1 + others + attention)


@dataclass(slots=True, eq=False)
class EngineRequest:
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    first_token_at: float
    token_seconds: float
    done_at: float
    hashes: list[int] = field(repr=False)


@dataclass(slots=True)
class _PrefillStep:
    """Prompts that are computed in one step get their first tokens together."""

    starts_at: float
    ends_at: float
    tokens: int = 0
    requests: list[EngineRequest] = field(default_factory=list)


class SimulatedEngine:
    """The engine prefills prompts in the order of their arrival.

    A prompt waits while running requests hold the KV blocks that it needs. Preemption is not
    modelled, so a request takes the blocks for its whole output at once.
    """

    def __init__(self, spec: EngineSpec) -> None:
        self.spec = spec
        self.cache = BlockCache(spec.cache_tokens, spec.block_tokens)
        self.prompt_tokens = self.cached_tokens = self.decode_steps = 0
        self.decode_seconds = 0.0
        self.subscribers: list[kv_events.KvEventHandler] = []
        self._requests: set[EngineRequest] = set()
        self._holding: set[EngineRequest] = set()
        self._step = _PrefillStep(-inf, -inf)

    def admit(
        self, ids: "array[int] | memoryview", now: float, *, output_tokens: int, salt: str = ""
    ) -> EngineRequest:
        spec = self.spec
        prompt_hashes = self.cache.hashes(ids, salt)
        hashes = self.cache.with_output(prompt_hashes, len(ids) + output_tokens)
        step = self._step
        may_join = spec.shares_steps and step.starts_at > now and step.tokens < _STEP_TOKENS
        ready_at = self._wait_for_blocks(
            hashes, step.starts_at if may_join else max(now, step.ends_at)
        )
        # The last token is always computed, for its logits.
        usable = max(0, len(ids) - 1) // spec.block_tokens
        held_tokens = self.cache.cached_tokens(prompt_hashes)
        cached = min(held_tokens, usable * spec.block_tokens)
        evicted = self.cache.allocate(hashes)
        if self.subscribers:
            self._publish(ids, salt, prompt_hashes, held_tokens, evicted)
        token_seconds = spec.step_seconds([*(r.prompt_tokens for r in self._holding), len(ids)])
        if not may_join or ready_at > step.starts_at:
            self._begin_step(ready_at)
        first_at = self._prefill(cached, len(ids))
        done_at = first_at + max(0, output_tokens - 1) * token_seconds
        request = EngineRequest(
            len(ids), cached, output_tokens, first_at, token_seconds, done_at, hashes
        )
        self._step.requests.append(request)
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

    def _publish(
        self,
        ids: "array[int] | memoryview",
        salt: str,
        hashes: list[int],
        held_tokens: int,
        evicted: list[int],
    ) -> None:
        held, gpu = held_tokens // self.spec.block_tokens, kv_events.Tier.GPU
        parent_hash = hashes[held - 1] if held else None
        new_ids = ids[held_tokens : len(hashes) * self.spec.block_tokens]
        scope = cache_scope(salt=salt)
        for subscriber in self.subscribers:
            subscriber(kv_events.BlockRemoved(evicted, gpu))
            subscriber(kv_events.BlockStored(hashes[held:], parent_hash, new_ids, scope, gpu))

    def _begin_step(self, ready_at: float) -> None:
        starts_at = ends_at = max(ready_at, self._step.ends_at)
        if self.spec.shares_steps:
            running = [request.prompt_tokens for request in self._holding]
            if running and ready_at > self._step.ends_at:  # a decode step is half done
                starts_at += self.spec.step_seconds(running) / 2
            ends_at = starts_at + self.spec.step_seconds([*running, 0])
        self._step = _PrefillStep(starts_at, ends_at)

    def _prefill(self, cached_tokens: int, prompt_tokens: int) -> float:
        """Add a prompt to the newest step, and return the time of its first token."""
        spec, step, tokens = self.spec, self._step, prompt_tokens - cached_tokens
        seconds, overhead = spec.prefill_seconds(cached_tokens, prompt_tokens), spec.request_seconds
        if spec.shares_steps:
            overhead = max(0, overhead - spec.output_token_seconds)  # it included one step
            for other in step.requests:
                other.first_token_at += seconds * min(1, (_STEP_TOKENS - step.tokens) / tokens)
            for other in self._holding:
                other.done_at += seconds
        step.tokens += tokens
        step.ends_at += seconds
        return step.ends_at + overhead

    def _wait_for_blocks(self, hashes: list[int], starts_at: float) -> float:
        """Return when a prompt can start, and release the requests that have ended by then."""
        for request in sorted(self._holding, key=lambda request: request.done_at):
            if request.done_at > starts_at and self.cache.can_allocate(hashes):
                break
            starts_at = max(starts_at, request.done_at)
            self._release(request)
        return starts_at

    def _release(self, request: EngineRequest) -> None:
        if request in self._holding:
            self._holding.remove(request)
            self.cache.release(request.hashes)
