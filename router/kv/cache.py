"""An engine's cache hits are predicted from its KV events, or else from our requests."""

from router.hashing import BLOCK_TOKENS, Prefix, count_common
from router.kv import events
from router.kv.approximate import ApproximateIndex, Block, Match
from router.kv.precise import PreciseIndex

_STALE_SECONDS = 60
_ACCURACY_DECAY = 0.98


class CacheState:
    """A cache state joins an engine's two indexes. The approximate one is always kept up."""

    def __init__(self, tokens: int, block_tokens: int) -> None:
        self._in_flight: dict[object, Prefix] = {}
        self._in_prefill: dict[object, Prefix] = {}
        self._pins: dict[object, tuple[Match, Block | None]] = {}
        self.approximate = ApproximateIndex(tokens, block_tokens)
        self._precise = PreciseIndex(self._in_flight.values())
        self._stale_until: float | None = None
        """While this is set, the precise index may lack blocks, so both indexes are asked."""
        self._predicted_tokens = self._confirmed_tokens = 0.0
        self.resize(tokens, block_tokens)

    @property
    def is_precise(self) -> bool:
        """Tell whether KV events alone say what is cached."""
        return self._precise.block_tokens > 0 and self._stale_until is None

    @property
    def prediction_accuracy(self) -> float:
        """Return the share of recently predicted cached tokens that the engine confirmed."""
        return self._confirmed_tokens / self._predicted_tokens if self._predicted_tokens else 1.0

    def resize(self, tokens: int, block_tokens: int) -> None:
        self._block_tokens = block_tokens
        self.approximate.resize(tokens, block_tokens)
        self._precise.max_tier_tokens = 2 * tokens

    def cached_tokens(self, prefix: Prefix) -> int:
        """Predict the `cached_tokens` that the engine would report for a prompt."""
        reported = self._precise.cached_tokens(prefix) if self._precise.block_tokens else 0
        if not self.is_precise:
            return max(reported, self.approximate.match(prefix).cached_tokens)
        # Prompts that are queued ahead of this one will be cached before it starts.
        ahead = self._in_prefill.values()
        common = max((count_common(prefix.block_hashes, p.block_hashes) for p in ahead), default=0)
        coming = min((common - 1) * BLOCK_TOKENS, prefix.tokens - 1)
        return max(reported, coming - coming % self._block_tokens)

    def may_hold(self, prefix: Prefix, block: int) -> bool:
        """Look up a single block, which rules out most engines faster than `cached_tokens`."""
        if prefix.block_hashes[block] in self.approximate.block_hashes:
            return True
        return self._precise.block_tokens > 0 and self._precise.holds(prefix, block * BLOCK_TOKENS)

    def apply(self, event: events.KvEvent) -> None:
        match event:
            case events.BlockStored():
                self._precise.store(event)
            case events.BlockRemoved():
                self._precise.remove(event)
            case events.AllBlocksCleared():
                self._precise.clear()
                self.approximate.clear()
            case events.SubscriptionReset():
                self._precise.clear()
            case events.EventsLost():
                self._precise.clear()
                self._stale_until = event.noticed_at + _STALE_SECONDS

    def start(self, request: object, prefix: Prefix) -> None:
        """Index a prompt that is being sent. Either `finish` or `retract` must follow."""
        self._pins[request] = self.approximate.match(prefix), self.approximate.pin(prefix)
        self._in_flight[request] = self._in_prefill[request] = prefix

    def end_prefill(self, request: object) -> None:
        self._in_prefill.pop(request, None)

    def retract(self, request: object, now: float) -> None:
        """Take back a prompt that the engine never ran."""
        match, pinned = self._pins.pop(request)
        self.approximate.retract(self._in_flight.pop(request), pinned, match, now)

    def finish(self, request: object, predicted: int, confirmed: int | None, now: float) -> None:
        """Release a prompt, and correct the indexes by the cached tokens that were `confirmed`."""
        del self._in_flight[request]
        match, pinned = self._pins.pop(request)
        if confirmed is not None:
            self._correct(match, predicted, confirmed, now)
        self.approximate.release(pinned, now)

    def _correct(self, match: Match, predicted: int, confirmed: int, now: float) -> None:
        self.approximate.correct(match, confirmed)
        right = min(predicted, confirmed)
        self._predicted_tokens = self._predicted_tokens * _ACCURACY_DECAY + predicted
        self._confirmed_tokens = self._confirmed_tokens * _ACCURACY_DECAY + right
        if min(confirmed, match.cached_tokens) > predicted + max(BLOCK_TOKENS, self._block_tokens):
            # Events missed a real hit: some were lost, or the prompt holds media.
            self._stale_until = now + _STALE_SECONDS
        elif self._stale_until is not None and now > self._stale_until:
            self._stale_until = None
