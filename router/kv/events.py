"""The router takes five KV events: vLLM's three, and two about the subscription."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

EngineHash = int | bytes
"""An engine hash is vLLM's own. The router never computes one, so any algorithm will do."""


class Tier(StrEnum):
    """A tier is the memory that holds a block. The CPU tier holds offloaded blocks."""

    GPU = "GPU"
    CPU = "CPU"


@dataclass(frozen=True, slots=True)
class BlockStored:
    hashes: Sequence[EngineHash]
    parent_hash: EngineHash | None
    token_ids: Sequence[int]
    """An offloaded block may come without its ids."""
    scope: str
    """The scope matters only when there is no parent."""
    tier: Tier


@dataclass(frozen=True, slots=True)
class BlockRemoved:
    hashes: Sequence[EngineHash]
    tier: Tier


class AllBlocksCleared:
    """The engine has emptied its cache or restarted."""


class SubscriptionReset:
    """The subscription has started or ended, so earlier events no longer describe the cache."""


@dataclass(frozen=True, slots=True)
class EventsLost:
    """Some events were missed, and they may have removed any block."""

    noticed_at: float


KvEvent = BlockStored | BlockRemoved | AllBlocksCleared | SubscriptionReset | EventsLost
KvEventHandler = Callable[[KvEvent], None]
