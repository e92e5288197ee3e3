"""What one engine is believed to have cached: by its events if it has any, else by estimate."""

from router.hashing import BLOCK_TOKENS, Prefix, count_common
from router.index import Block, Match, PrefixIndex
from router.kv import events
from router.mirror import Mirror

_DOUBT_SECONDS = 60
_TRUST_DECAY = 0.98


class Cache:
    def __init__(self, tokens: int, block_tokens: int) -> None:
        self.index = PrefixIndex(tokens, block_tokens)
        self._in_flight: dict[object, Prefix] = {}
        self._held: dict[object, Block | None] = {}
        self._unstarted: dict[object, Prefix] = {}
        self.mirror = Mirror(self._in_flight.values(), 0)
        self._doubted_until: float | None = None
        self._predicted = self._confirmed = 0.0
        self.resize(tokens, block_tokens)

    @property
    def exact(self) -> bool:
        """Whether events alone say what is cached."""
        return self.mirror.block_tokens > 0 and self._doubted_until is None

    @property
    def trust(self) -> float:
        """The share of recent predicted hits that the engine confirmed."""
        return self._confirmed / self._predicted if self._predicted else 1.0

    def resize(self, tokens: int, block_tokens: int) -> None:
        self._block_tokens = block_tokens
        self.index.resize(tokens, block_tokens)
        self.mirror.most_tokens = 2 * tokens

    def apply(self, event: events.KvEvent) -> None:
        match event:
            case events.BlockStored(hashes, parent, ids, scope, tier):
                offloaded = tier is events.Tier.CPU
                self.mirror.store(hashes, parent, ids, scope=scope, offloaded=offloaded)
            case events.BlockRemoved(hashes, tier):
                self.mirror.remove(hashes, offloaded=tier is events.Tier.CPU)
            case events.AllBlocksCleared():
                self.index.clear()
                self.mirror.clear()
            case events.SubscriptionReset():
                self.mirror.clear()
            case events.EventsLost(noticed_at):
                self.mirror.clear()
                self.doubt(noticed_at)

    def tokens(self, prefix: Prefix) -> int:
        """The hit that a prompt would get."""
        reported = self.mirror.tokens(prefix) if self.mirror.block_tokens else 0
        if not self.exact:
            return max(reported, self.index.match(prefix).cached_tokens)
        # Prompts that are queued ahead of this one will be cached before it starts.
        queued = (
            count_common(prefix.block_hashes, other.block_hashes)
            for other in self._unstarted.values()
        )
        coming = min((max(queued, default=0) - 1) * BLOCK_TOKENS, prefix.tokens - 1)
        return max(reported, coming - coming % self._block_tokens)

    def may_hold(self, prefix: Prefix, link: int) -> bool:
        """A quick test of one link of the chain, to spare most workers a call of `tokens`."""
        if prefix.block_hashes[link] in self.index.digests:
            return True
        return self.mirror.block_tokens > 0 and self.mirror.holds(prefix, link * BLOCK_TOKENS)

    def send(self, key: object, prefix: Prefix) -> Match:
        """Returns what the estimate held before."""
        match = self.index.match(prefix)
        self._held[key] = self.index.hold(prefix)
        self._in_flight[key] = self._unstarted[key] = prefix
        return match

    def begin(self, key: object) -> None:
        self._unstarted.pop(key, None)

    def retract(self, key: object, before: Match, now: float) -> None:
        self.index.retract(self._in_flight.pop(key), self._held.pop(key), before, now)

    def finish(self, key: object, now: float) -> None:
        del self._in_flight[key]
        self.index.release(self._held.pop(key), now)

    def confirm(self, estimated: Match, predicted: int, confirmed: int, now: float) -> None:
        self.index.correct(estimated, confirmed)
        self._predicted = self._predicted * _TRUST_DECAY + predicted
        self._confirmed = self._confirmed * _TRUST_DECAY + min(predicted, confirmed)
        reported = predicted + max(BLOCK_TOKENS, self._block_tokens)
        if min(confirmed, estimated.cached_tokens) > reported:
            # Events missed a real hit: some were lost, or the prompt holds media.
            self.doubt(now)
        elif self._doubted_until is not None and now > self._doubted_until:
            self._doubted_until = None

    def doubt(self, now: float) -> None:
        """Let the estimate fill in for the events, for a while."""
        self._doubted_until = now + _DOUBT_SECONDS
