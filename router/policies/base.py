"""A routing policy is given a context, and returns a choice."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from xxhash import xxh3_64_intdigest

from router.conversations.return_model import ReturnModel
from router.conversations.tracker import Conversation
from router.engine import Engine
from router.hashing import BLOCK_TOKENS, Prefix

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

    @cached_property
    def previous(self) -> Engine | None:
        """Return the engine that served the previous turn, if it may take this one."""
        engine = self.conversation.engine if self.conversation else None
        return engine if engine in self.engines else None

    @cached_property
    def previous_cached_tokens(self) -> int:
        return self.previous.cache.cached_tokens(self.prefix) if self.previous else 0

    @cached_property
    def best_cached_tokens(self) -> int:
        """Return the longest predicted hit on any engine, to within a block."""
        prefix, best = self.prefix, self.previous_cached_tokens
        for engine in self.engines:
            next_block = best // BLOCK_TOKENS + 1
            if next_block >= len(prefix.block_hashes):
                break
            if engine.cache.may_hold(prefix, next_block):
                best = max(best, engine.cache.cached_tokens(prefix))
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
