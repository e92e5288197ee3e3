"""One attempt's claim on a worker, from the choice until the reply ends."""

from router.lines import Lines
from router.policy import Request
from router.reports import Usage
from router.worker import Worker

_TIMED_TOKENS = 1024
"""A shorter prefill is mostly fixed cost, and says little about the worker's speed."""
_STREAMED_SECONDS = 0.005


class Lease:
    """Made by the router. It holds the worker itself, so it outlives the worker's removal."""

    def __init__(self, worker: Worker, request: Request, lines: Lines) -> None:
        prefix, now = request.prefix, request.now
        self.worker = worker.name
        self.data_parallel_rank = worker.rank
        """The data-parallel rank to ask for, if the worker has several."""
        self.predicted_cached_tokens = worker.cache.tokens(prefix)
        self.best_cached_tokens = max(request.most_cached_tokens, self.predicted_cached_tokens)
        """The most that any worker was believed to hold."""
        self.waited_seconds = request.waited_seconds
        self.moved = request.line is not None and request.line.worker is not worker
        self._worker, self._cache, self._lines, self._prefix = worker, worker.cache, lines, prefix
        self._sent_at, self._first_in_queue = now, not worker.queue_seconds(now)
        self._begun_at: float | None = None
        self._released = False
        self._prefill_tokens = prefix.tokens - self.predicted_cached_tokens
        worker.in_flight += 1
        worker.requests += 1
        worker.enqueue(self._prefill_tokens, now)
        worker.totals.moves += self.moved
        worker.totals.waits += self.waited_seconds > 0
        worker.totals.wait_seconds += self.waited_seconds
        if prefix.tokens:
            self._estimated = self._cache.send(self, prefix)
            self._line = lines.enter(request.line, prefix, worker, now - self.waited_seconds)

    def end_prefill(self, now: float) -> None:
        """The reply's first byte came, so the prefill is done."""
        if self._begun_at is None:
            self._begun_at = now
            self._worker.prefill_tokens -= self._prefill_tokens
            self._cache.begin(self)

    def release(self, now: float, usage: Usage | None = None, *, served: bool = True) -> None:
        """End the lease; later calls do nothing.

        `served` is false if the worker never ran the prompt.
        """
        if self._released:
            return
        self._released = True
        self.end_prefill(now)
        self._worker.in_flight -= 1
        self._worker.requests -= 1
        if not self._prefix.tokens:
            return
        if not served:
            self._cache.retract(self, self._estimated, now)
            self._lines.abandon(self._line)
            return
        cached_tokens = usage.cached_tokens if usage else None
        if cached_tokens is not None:
            self._cache.confirm(self._estimated, self.predicted_cached_tokens, cached_tokens, now)
        self._cache.finish(self, now)
        self._lines.leave(self._line, self._prefix, usage.output_tokens if usage else 0, now)
        self._time(now, cached_tokens)

    def _time(self, now: float, cached_tokens: int | None) -> None:
        self._lines.habits.note_reply(now - self._sent_at)
        tokens = self._prefill_tokens
        if cached_tokens is not None:
            tokens = self._prefix.tokens - cached_tokens
        begun_at = self._begun_at or now
        streamed = now - begun_at > _STREAMED_SECONDS
        if streamed and self._first_in_queue and tokens >= _TIMED_TOKENS:
            self._worker.note_prefill(tokens, max(begun_at - self._sent_at, _STREAMED_SECONDS))
