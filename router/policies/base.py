"""A routing policy is given a context, and returns a choice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from xxhash import xxh3_64_intdigest

from router.conversations.return_model import ReturnModel
from router.conversations.tracker import Conversation
from router.engine import Engine
from router.hashing import BLOCK_TOKENS, Prefix
from router.kv.approximate import Eviction

_SOLE_GATEWAY_SHARE = 0.8


@dataclass(frozen=True)
class RoutingContext:
    """A routing context holds everything that the choice for one request may depend on."""

    prefix: Prefix
    conversation: Conversation | None
    """There is none on the first turn that this gateway sees."""
    engines: Sequence[Engine]
    """Only engines that may take the request are listed, and there is at least one."""
    return_model: ReturnModel
    traffic_share: float
    """This share of the workers' requests comes through this gateway replica."""
    now: float
    waited_seconds: float
    max_wait_seconds: float
    is_key_shared: bool = False
    """Other live conversations have this prompt's conversation key."""
    _hits: dict[Engine, int] = field(default_factory=dict, repr=False)

    @cached_property
    def previous(self) -> Engine | None:
        """Return the engine that served the previous turn, if it may take this one."""
        engine = self.conversation.engine if self.conversation else None
        return engine if engine in self.engines else None

    @cached_property
    def placeable(self) -> Sequence[Engine]:
        """Return the engines that may take a newcomer. One that ramps up takes only its share."""
        mean = self.mean_requests
        ready = [e for e in self.engines if e.ramp >= 1 or e.requests <= mean * e.ramp]
        return ready or self.engines

    @property
    def home_key(self) -> int:
        """Return the key that places a new conversation. A shared one would herd them."""
        prefix = self.prefix
        return prefix.hash_first(prefix.tokens) if self.is_key_shared else prefix.conversation_key

    def eviction(self, engine: Engine) -> Eviction | None:
        sees_all_traffic = not self.has_other_replicas
        return engine.cache.eviction(self.prefix, self.now, sees_all_traffic=sees_all_traffic)

    def cached_tokens(self, engine: Engine | None) -> int:
        if engine is None:
            return 0
        if engine not in self._hits:
            self._hits[engine] = engine.cache.cached_tokens(self.prefix)
        return self._hits[engine]

    def repeated_tokens(self, engine: Engine | None) -> int:
        """Return how much of the prompt an engine computed for the conversation's last turn."""
        return self._repeated_tokens if engine is self.previous else 0

    @cached_property
    def _repeated_tokens(self) -> int:
        conversation, engine = self.conversation, self.previous
        if (
            conversation is None
            or engine is None
            or conversation.cache_resets != engine.cache_resets
        ):
            return 0
        if conversation.is_extended_by(self.prefix):
            return conversation.tokens
        return engine.reservations.common_tokens(conversation, self.prefix)

    @cached_property
    def best_cached_tokens(self) -> int:
        """Return the longest predicted hit on any engine, to within a block."""
        prefix, best = self.prefix, self.cached_tokens(self.previous)
        for engine in self.engines:
            next_block = best // BLOCK_TOKENS + 1
            if next_block >= len(prefix.block_hashes):
                break
            if engine.cache.may_hold(prefix, next_block):
                best = max(best, self.cached_tokens(engine))
        return best

    @cached_property
    def mean_requests(self) -> float:
        """Return the mean number of requests on an engine, counting the one being routed."""
        return (sum([engine.requests for engine in self.engines]) + 1) / len(self.engines)

    @property
    def has_other_replicas(self) -> bool:
        return self.traffic_share < _SOLE_GATEWAY_SHARE


class Choice(NamedTuple):
    engine: Engine
    reason: str
    """The reason is a fixed word that names the rule which chose the engine."""


class Policy(Protocol):
    def choose(self, context: RoutingContext) -> Choice | None:
        """Choose an engine without changing any. Return None to make the request wait."""


def rendezvous(key: int, engines: Sequence[Engine]) -> Engine:
    """Pick an engine by rendezvous hashing, which gives every gateway replica the same answer."""
    packed = key.to_bytes(8)
    return max(engines, key=lambda engine: xxh3_64_intdigest(packed, engine.seed))
