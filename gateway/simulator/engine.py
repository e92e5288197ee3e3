"""A model of one vLLM engine's cache and timing. No I/O: time is an argument."""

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
    """For a request that runs alone."""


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

    A prompt waits while running jobs hold the room that it needs. Preemption is not modelled, and
    output tokens take no room.
    """

    def __init__(self, spec: EngineSpec) -> None:
        self.spec = spec
        self.cache = BlockCache(spec.cache_tokens, spec.block_tokens)
        self.prompt_tokens = self.cached_tokens = 0
        self._jobs: set[Job] = set()
        self._holding: set[Job] = set()
        self._prefill_ends_at = float("-inf")

    def admit(
        self, ids: "array[int] | memoryview", now: float, *, output_tokens: int, salt: str = ""
    ) -> Job:
        spec = self.spec
        hashes = self.cache.hashes(ids, salt)
        starts_at, running = self._make_room(hashes, max(now, self._prefill_ends_at))
        # The last token is always computed, for its logits.
        usable = max(0, len(ids) - 1) // spec.block_tokens
        cached = self.cache.held_tokens(hashes[:usable])
        self.cache.acquire(hashes)
        prefill_seconds = (len(ids) - cached) / spec.prefill_tokens_per_second
        self._prefill_ends_at = starts_at + prefill_seconds
        token_seconds = spec.output_token_seconds * (1 + running / _HALF_SPEED_REQUESTS)
        job = Job(len(ids), cached, output_tokens, self._prefill_ends_at, token_seconds, hashes)
        self._jobs.add(job)
        self._holding.add(job)
        self.prompt_tokens += len(ids)
        self.cached_tokens += cached
        return job

    def finish(self, job: Job) -> None:
        """The job is done or was aborted. Its blocks start to age now."""
        self._jobs.remove(job)
        self._release(job)

    def load(self, now: float) -> WorkerLoad:
        running = [job for job in self._jobs if job.first_token_at <= now]
        return WorkerLoad(len(running), len(self._jobs) - len(running), self.cache.usage)

    def _make_room(self, hashes: list[int], starts_at: float) -> tuple[float, int]:
        """When a prompt can start, and how many jobs will still be running then."""
        for job in sorted(self._holding, key=lambda job: job.done_at):
            if job.done_at > starts_at and self.cache.has_room(hashes):
                break
            starts_at = max(starts_at, job.done_at)
            self._release(job)
        return starts_at, len(self._holding)

    def _release(self, job: Job) -> None:
        if job in self._holding:
            self._holding.remove(job)
            self.cache.release(job.hashes)
