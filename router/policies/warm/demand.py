"""An engine's demand is the KV room that its conversations are expected to need soon."""

from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from router.conversations.tracker import Conversation
from router.engine import Engine
from router.policies.base import RoutingContext
from router.reservations import Reservations

_MAX_SAMPLED = 64
_FRESH_TURNS = 0.05


class _Sample(NamedTuple):
    taken_at: float
    tokens: int
    share: float


class Demand:
    """Demand is the reserved tokens, each weighted by its conversation's chance to return soon."""

    def __init__(self) -> None:
        self._samples: WeakKeyDictionary[Reservations, _Sample] = WeakKeyDictionary()

    def of_others(self, context: RoutingContext, engine: Engine, own_tokens: int) -> float:
        """Return an engine's demand, less the `own_tokens` of the conversation being routed."""
        reservations, conversation = engine.reservations, context.conversation
        tokens = reservations.tokens * self._share(context, reservations)
        if conversation and conversation.reservations is reservations:
            # After a cut, it has reserved more than it now needs.
            own_tokens += max(0, conversation.tokens - context.prefix.tokens)
            tokens -= own_tokens * _returns_soon(context, conversation)
        return max(tokens, engine.running_tokens)

    def _share(self, context: RoutingContext, reservations: Reservations) -> float:
        sample = self._samples.get(reservations)
        fresh_from = context.now - _FRESH_TURNS * context.return_model.turn_seconds
        if sample and sample.taken_at >= fresh_from and sample.tokens == reservations.tokens:
            return sample.share
        expected = total = 0.0
        stride = len(reservations.owners) // _MAX_SAMPLED + 1
        for owner in islice(reservations.owners, 0, None, stride):
            assert isinstance(owner, Conversation)
            expected += owner.tokens * _returns_soon(context, owner)
            total += owner.tokens
        share = expected / total if total else 0.0
        self._samples[reservations] = _Sample(context.now, reservations.tokens, share)
        return share


def _returns_soon(context: RoutingContext, conversation: Conversation) -> float:
    if conversation.in_flight:
        return 1.0
    return context.return_model.returns_soon(context.now - conversation.idle_since)
