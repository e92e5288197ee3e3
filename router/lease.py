"""A lease books a routed request on its engine until the reply ends, and tells the replicas."""

from collections.abc import Callable

from router import changes
from router.booking import Booking
from router.conversations.tracker import ConversationTracker
from router.kv.cache import Expectation
from router.policies.base import Choice, RoutingContext
from router.policies.prefill import SplitMode, prefill_limit
from router.reports import Usage

_MIN_TIMED_TOKENS = 1024
"""A shorter prefill is mostly fixed cost, and says little about the engine's speed."""
_MIN_STREAM_SECONDS = 0.005

Publish = Callable[[changes.Change], None]


class Lease:
    """A lease is one attempt's claim on an engine. Only the router makes one.

    The caller sends the request to `worker`, calls `end_prefill`, and always calls `release`.
    """

    def __init__(
        self,
        choice: Choice,
        context: RoutingContext,
        tracker: ConversationTracker,
        number: int,
        publish: Publish | None,
    ) -> None:
        engine, self.reason = choice
        prefix, known, waited = context.prefix, context.conversation, context.waited_seconds
        self.worker = engine.worker
        self.data_parallel_rank = engine.data_parallel_rank
        self.predicted_cached_tokens = context.cached_tokens(engine)
        self.best_cached_tokens = max(context.best_cached_tokens, self.predicted_cached_tokens)
        """The best hit is the longest that was predicted on any engine."""
        self.waited_seconds = waited
        self.moved = known is not None and known.engine is not engine
        self._engine, self._tokens = engine, prefix.tokens
        self._number, self._publish = number, publish
        self._is_timed = not engine.queue_seconds(context.now)
        self._first_byte_at: float | None = None
        self._released = False
        engine.moves += self.moved
        engine.waits += waited > 0
        engine.wait_seconds += waited
        expectation = Expectation(
            self.predicted_cached_tokens,
            context.repeated_tokens(engine),
            sees_all_traffic=not context.has_other_replicas,
            match=engine.cache.approximate.match(prefix),
        )
        if publish:
            publish(self._booked(context, expectation))
        self._booking = Booking(engine, tracker, prefix, known, expectation, context.now, waited)

    def prefill_limit(self, mode: SplitMode) -> float:
        """Return how much a prefiller may need to compute, if it is to take this prompt over."""
        limit = prefill_limit(mode, self._booking.prefill_tokens, self._engine.requests)
        return limit if self._tokens else 0

    def split(self) -> None:
        """Record that another engine prefills. The reply's hits and timing are then that one's."""
        self._is_timed = False
        self._booking.split()
        if self._publish:
            self._publish(changes.Split(self._number))

    def end_prefill(self, now: float) -> None:
        """Record that the reply's first byte has come."""
        if self._first_byte_at is None and not self._released:
            self._first_byte_at = now
            self._booking.end_prefill()
            if self._publish:
                self._publish(changes.Prefilled(self._number))

    def release(self, now: float, usage: Usage | None = None, *, served: bool = True) -> None:
        """End the lease; later calls do nothing. `served` is false if the prompt never ran."""
        if self._released:
            return
        self._released = True
        cached, output = (usage.cached_tokens, usage.output_tokens) if usage else (None, 0)
        self._booking.release(now, cached, output, served)
        if served:
            self._time_prefill(now, self.predicted_cached_tokens if cached is None else cached)
        if self._publish:
            self._publish(changes.Released(self._number, cached, output, served))

    def _booked(self, context: RoutingContext, expectation: Expectation) -> changes.Booked:
        prefix, known = context.prefix, context.conversation
        lengths = (prefix.tokens, min(known.tokens, prefix.tokens)) if known else (prefix.tokens,)
        return changes.Booked(
            self._number,
            self.worker,
            self.data_parallel_rank,
            prefix.tokens,
            prefix.conversation_key,
            prefix.block_hashes,
            {tokens: prefix.hash_first(tokens) for tokens in lengths},
            expectation,
            self.waited_seconds,
        )

    def _time_prefill(self, now: float, cached: int) -> None:
        """Learn the engine's prefill speed from a streamed reply that did not queue."""
        tokens, first_byte_at = self._tokens - cached, self._first_byte_at or now
        streamed = now - first_byte_at > _MIN_STREAM_SECONDS
        if streamed and self._is_timed and tokens >= _MIN_TIMED_TOKENS:
            seconds = max(first_byte_at - self._booking.sent_at, _MIN_STREAM_SECONDS)
            self._engine.record_prefill(tokens, seconds)
