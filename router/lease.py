"""A lease books a routed request on its engine until the reply ends."""

from router.conversations.tracker import ConversationTracker
from router.kv.cache import Expectation
from router.policies.base import Choice, RoutingContext
from router.policies.prefill import SplitMode, prefill_limit
from router.reports import Usage

_MIN_TIMED_TOKENS = 1024
"""A shorter prefill is mostly fixed cost, and says little about the engine's speed."""
_MIN_STREAM_SECONDS = 0.005


class Lease:
    """A lease is one attempt's claim on an engine. It stays valid if the worker is removed.

    The caller sends the request to `worker`, calls `end_prefill`, and always calls `release`.
    """

    def __init__(self, choice: Choice, context: RoutingContext, tracker: ConversationTracker):
        engine, self.reason = choice
        self.worker = engine.worker
        self.data_parallel_rank = engine.data_parallel_rank
        self.predicted_cached_tokens = context.cached_tokens(engine)
        self.best_cached_tokens = max(context.best_cached_tokens, self.predicted_cached_tokens)
        """The best hit is the longest that was predicted on any engine."""
        self.waited_seconds = context.waited_seconds
        self.moved = context.conversation is not None and context.conversation.engine is not engine
        self._engine, self._cache, self._tracker = engine, engine.cache, tracker
        self._prefix, self._sent_at = context.prefix, context.now
        self._prefill_tokens = context.prefix.tokens - self.predicted_cached_tokens
        self._was_queued = bool(engine.queue_seconds(context.now))
        self._first_byte_at: float | None = None
        self._is_split = self._released = False

    def book(self, context: RoutingContext) -> None:
        """Add the request to its engine's load, index and reservations. Only the router does so."""
        engine, prefix = self._engine, self._prefix
        engine.start_request(self._prefill_tokens, self._sent_at)
        engine.moves += self.moved
        engine.waits += self.waited_seconds > 0
        engine.wait_seconds += self.waited_seconds
        if prefix.tokens:
            repeated, is_alone = context.repeated_tokens(engine), not context.has_other_replicas
            expectation = Expectation(self.predicted_cached_tokens, repeated, is_alone)
            self._cache.start(self, prefix, expectation)
            known, arrived_at = context.conversation, self._sent_at - self.waited_seconds
            self._conversation = self._tracker.start_turn(known, prefix, engine, arrived_at)

    def prefill_limit(self, mode: SplitMode) -> float:
        """Return how much a prefiller may need to compute, if it is to take this prompt over."""
        limit = prefill_limit(mode, self._prefill_tokens, self._engine.requests)
        return limit if self._prefix.tokens else 0

    def split(self) -> None:
        """Record that another engine prefills. The reply's hits and timing are then that one's."""
        self._engine.prefill_tokens -= self._prefill_tokens
        self._prefill_tokens, self._is_split = 0, True

    def end_prefill(self, now: float) -> None:
        """Record that the reply's first byte has come."""
        if self._first_byte_at is None:
            self._first_byte_at = now
            self._engine.prefill_tokens -= self._prefill_tokens
            self._cache.end_prefill(self)

    def release(self, now: float, usage: Usage | None = None, *, served: bool = True) -> None:
        """End the lease; later calls do nothing. `served` is false if the prompt never ran."""
        if self._released:
            return
        self._released = True
        self.end_prefill(now)
        self._engine.finish_request()
        if not self._prefix.tokens:
            return
        if not served:
            self._cache.retract(self, now)
            self._tracker.abort_turn(self._conversation)
            return
        cached, output = (usage.cached_tokens, usage.output_tokens) if usage else (None, 0)
        cached = None if self._is_split else cached
        self._cache.finish(self, cached, now)
        self._tracker.finish_turn(self._conversation, self._prefix, output, now)
        self._tracker.return_model.record_reply(now - self._sent_at)
        self._time_prefill(now, cached)

    def _time_prefill(self, now: float, cached: int | None) -> None:
        """Learn the engine's prefill speed from a streamed reply that did not queue."""
        tokens = self._prefill_tokens if cached is None else self._prefix.tokens - cached
        first_byte_at = self._first_byte_at or now
        streamed = now - first_byte_at > _MIN_STREAM_SECONDS
        if streamed and not self._was_queued and tokens >= _MIN_TIMED_TOKENS:
            seconds = max(first_byte_at - self._sent_at, _MIN_STREAM_SECONDS)
            self._engine.record_prefill(tokens, seconds)
