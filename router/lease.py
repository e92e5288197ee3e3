"""One attempt's claim on a worker, from the choice until the reply ends."""

from router.prefix import Prefix
from router.worker import Worker


class Lease:
    """Made by `Router.route`. It holds the worker itself, so it outlives the worker's removal."""

    def __init__(self, worker: Worker, prefix: Prefix, now: float) -> None:
        self._worker, self._prefix = worker, prefix
        self._index, self._heads = worker.index, worker.heads
        self._match = worker.index.match(prefix)
        self._newcomer = prefix.head not in worker.heads
        self._released = False
        self.worker = worker.name
        self.predicted_cached_tokens = self._match.cached_tokens
        self._prefill_tokens = prefix.tokens - self.predicted_cached_tokens
        worker.in_flight += 1
        worker.held_tokens += prefix.tokens
        worker.prefill_tokens += self._prefill_tokens
        if prefix.tokens:
            worker.index.store(prefix)
            worker.host(prefix.head, now)

    def begin(self, now: float) -> None:
        """The reply's first byte came, so the prefill is done."""
        self._worker.prefill_tokens -= self._prefill_tokens
        self._prefill_tokens = 0

    def release(
        self,
        now: float,
        *,
        cached_tokens: int | None = None,
        output_tokens: int = 0,
        served: bool = True,
    ) -> None:
        """End the lease; later calls do nothing.

        `cached_tokens` is the worker's own figure. `served` is false if it never ran the prompt.
        """
        if self._released:
            return
        self._released = True
        self.begin(now)
        self._worker.in_flight -= 1
        self._worker.held_tokens -= self._prefix.tokens
        self._worker.output_tokens += output_tokens
        if not self._prefix.tokens:
            return
        if not served:
            self._index.retract(self._prefix, self._match)
            if self._newcomer:
                self._heads.pop(self._prefix.head, None)
            return
        if cached_tokens is not None:
            self._index.correct(self._match, cached_tokens)
        # A worker's blocks start to age when their request ends, not when it starts.
        self._index.store(self._prefix, served=True)
