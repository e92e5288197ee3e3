"""A model of one vLLM engine's cache and timing. No I/O: time is an argument."""

from array import array
from dataclasses import dataclass, field

from gateway.simulator.cache import BlockCache
from router import Load


@dataclass(frozen=True, slots=True, kw_only=True)
class EngineSpec:
    window: int = 32_768
    cache_tokens: int = 131_072
    """0 turns prefix caching off."""
    block_tokens: int = 16
    prefill_tokens_per_second: float = 30_000
    output_token_seconds: float = 0.01
    """For a request that runs alone."""
    half_speed_requests: int = 32
    """With this many others in the batch, an output token takes twice as long."""


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    first_token_at: float
    token_seconds: float
    hashes: list[int] = field(repr=False)

    @property
    def done_at(self) -> float:
        return self.first_token_at + max(0, self.output_tokens - 1) * self.token_seconds


class Engine:
    """Prompts are prefilled one at a time, in order, so a job's times are known on arrival.

    Preemption is not modelled, and output tokens take no room in the cache.
    """

    def __init__(self, spec: EngineSpec) -> None:
        self.spec = spec
        self.cache = BlockCache(spec.cache_tokens, spec.block_tokens)
        self.requests = self.prompt_tokens = self.cached_tokens = 0
        self._jobs: set[Job] = set()
        self._prefill_ends_at = float("-inf")

    def admit(self, ids: "array[int]", now: float, *, output_tokens: int, salt: str = "") -> Job:
        spec = self.spec
        hashes = self.cache.hashes(ids, salt)
        # The last token is always computed, for its logits.
        usable = max(0, len(ids) - 1) // spec.block_tokens
        cached = self.cache.held_tokens(hashes[:usable])
        self.cache.store(hashes)
        prefill_seconds = (len(ids) - cached) / spec.prefill_tokens_per_second
        self._prefill_ends_at = max(now, self._prefill_ends_at) + prefill_seconds
        token_seconds = spec.output_token_seconds * (1 + len(self._jobs) / spec.half_speed_requests)
        job = Job(len(ids), cached, output_tokens, self._prefill_ends_at, token_seconds, hashes)
        self._jobs.add(job)
        self.requests += 1
        self.prompt_tokens += len(ids)
        self.cached_tokens += cached
        return job

    def finish(self, job: Job) -> None:
        """The job is done or was aborted. Its blocks start to age now."""
        self._jobs.remove(job)
        self.cache.store(job.hashes)

    def load(self, now: float) -> Load:
        running = [job for job in self._jobs if job.first_token_at <= now]
        held_tokens = sum(job.prompt_tokens for job in running)
        usage = min(1.0, held_tokens / (self.spec.cache_tokens or self.spec.window))
        return Load(len(running), len(self._jobs) - len(running), usage)
