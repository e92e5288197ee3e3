"""A booking is a request's part of an engine's load, index and reservations."""

from router.conversations.tracker import Conversation, ConversationTracker
from router.engine import Engine
from router.hashing import Prefix
from router.kv.cache import Expectation


class Booking:
    """The request may be this router's or a replica's. It stays valid if the worker is removed."""

    def __init__(
        self,
        engine: Engine,
        tracker: ConversationTracker,
        prefix: Prefix,
        known: Conversation | None,
        expectation: Expectation,
        now: float,
        waited_seconds: float,
    ) -> None:
        self.prefill_tokens = prefix.tokens - expectation.cached_tokens
        """The engine has yet to compute this much of the prompt."""
        self.engine, self.sent_at = engine, now
        self._cache, self._tracker, self._prefix = engine.cache, tracker, prefix
        self._is_split = False
        engine.start_request(self.prefill_tokens, now)
        if prefix.tokens:
            self._cache.start(self, prefix, expectation)
            self._conversation = tracker.start_turn(known, prefix, engine, now - waited_seconds)

    def split(self) -> None:
        """Record that another engine prefills. The reply's hits are then that one's."""
        self._is_split = True
        self._unqueue()

    def end_prefill(self) -> None:
        self._unqueue()
        self._cache.end_prefill(self)

    def release(self, now: float, cached: int | None, output_tokens: int, served: bool) -> None:
        self.end_prefill()
        self.engine.finish_request()
        if not self._prefix.tokens:
            return
        if not served:
            self._cache.retract(self, now)
            self._tracker.abort_turn(self._conversation)
            return
        self._cache.finish(self, None if self._is_split else cached, now)
        self._tracker.finish_turn(self._conversation, self._prefix, output_tokens, now)
        self._tracker.return_model.record_reply(now - self.sent_at)

    def _unqueue(self) -> None:
        self.engine.prefill_tokens -= self.prefill_tokens
        self.prefill_tokens = 0
