"""The tracker matches prompts to conversations, and reserves KV room for those that may return."""

from collections import OrderedDict
from dataclasses import dataclass

from router.conversations.return_model import ReturnModel
from router.engine import Engine
from router.hashing import BLOCK_TOKENS, Prefix
from router.reservations import Reservations

_MIN_RETURN_RATE = 0.25
"""A conversation keeps its reservation between turns only if its return rate is at least this."""
_MAX_UTILIZATION = 4


@dataclass(slots=True, eq=False)
class Conversation:
    """A conversation is a series of prompts that extend each other. It describes the latest."""

    engine: Engine
    application: int | None
    """It has its application key until it has returned once, and then None."""
    key: int = 0
    tokens: int = 0
    last_block_hash: int = 0
    prompt_hash: int = 0
    cache_resets: int = 0
    """The engine's cache had been reset this often when the prompt went into it."""
    reservations: Reservations | None = None
    in_flight: int = 0
    idle_since: float = 0.0
    shares_key: bool = False
    """A key that another live conversation also had identifies neither of them."""

    def is_extended_by(self, prefix: Prefix) -> bool:
        return self.tokens < prefix.tokens and prefix.hash_first(self.tokens) == self.prompt_hash

    def free_reservation(self) -> None:
        if self.reservations is not None:
            self.reservations.free(self)
            self.reservations = None


class ConversationTracker:
    def __init__(self) -> None:
        self.return_model = ReturnModel()
        self.max_conversations = 0
        self._known: OrderedDict[Conversation, None] = OrderedDict()
        self._paused: OrderedDict[Conversation, None] = OrderedDict()
        """Paused conversations are between turns and expected back, the longest idle first."""
        self._by_key: dict[int, Conversation] = {}
        self._by_block: dict[int, Conversation] = {}

    def find(self, prefix: Prefix) -> Conversation | None:
        """Find the conversation that a prompt extends or, as after a cut, whose key it has."""
        keyed = self._by_key.get(prefix.conversation_key)
        if keyed and keyed.is_extended_by(prefix):
            return keyed
        for block_hash in filter(self._by_block.__contains__, reversed(prefix.block_hashes)):
            if self._by_block[block_hash].is_extended_by(prefix):
                return self._by_block[block_hash]
        if not keyed or keyed.shares_key or keyed.in_flight:
            return None
        return None if keyed.prompt_hash == prefix.hash_first(prefix.tokens) else keyed

    def is_key_shared(self, prefix: Prefix) -> bool:
        """Tell whether a prompt that `find` takes for new has the key of several conversations."""
        keyed = self._by_key.get(prefix.conversation_key)
        return keyed is not None and (keyed.shares_key or keyed.in_flight > 0)

    def start_turn(
        self, conversation: Conversation | None, prefix: Prefix, engine: Engine, arrived_at: float
    ) -> Conversation:
        """Record a prompt that is being sent, and reserve room. `conversation` is from `find`."""
        keyed = self._by_key.get(prefix.conversation_key)
        if conversation is None:
            conversation = Conversation(engine, application_key(prefix))
        else:
            self._record_return(conversation, arrived_at)
            if not conversation.is_extended_by(prefix):
                # It may be another conversation after all, so the old one stays known.
                conversation.free_reservation()
                conversation, keyed = Conversation(engine, None), None
        if keyed and keyed is not conversation and (keyed.in_flight or keyed in self._paused):
            conversation.shares_key = True
        self._unindex(conversation)
        conversation.engine, conversation.key = engine, prefix.conversation_key
        conversation.tokens, conversation.last_block_hash = prefix.tokens, prefix.block_hashes[-1]
        conversation.prompt_hash = prefix.hash_first(prefix.tokens)
        conversation.cache_resets = engine.cache_resets
        conversation.in_flight += 1
        self._known[conversation] = None
        self._by_key[conversation.key] = self._by_block[conversation.last_block_hash] = conversation
        if conversation.reservations is not engine.reservations:
            conversation.free_reservation()
        conversation.reservations = engine.reservations
        engine.reservations.reserve(conversation, prefix)
        while len(self._known) > self.max_conversations:
            self._drop(next(iter(self._known)))
        return conversation

    def finish_turn(
        self, conversation: Conversation, prefix: Prefix, output_tokens: int, now: float
    ) -> None:
        conversation.in_flight -= 1
        if conversation.in_flight or conversation not in self._known:
            return
        conversation.idle_since = now
        self._paused[conversation] = None
        unlikely = self.return_model.return_rate(conversation.application) < _MIN_RETURN_RATE
        if unlikely or conversation.engine.utilization > _MAX_UTILIZATION:
            conversation.free_reservation()
        elif conversation.reservations is not None and conversation.tokens == prefix.tokens:
            conversation.reservations.reserve(conversation, prefix, output_tokens)

    def abort_turn(self, conversation: Conversation) -> None:
        """End a turn whose prompt the engine never ran."""
        conversation.in_flight -= 1
        if not conversation.in_flight:
            self._drop(conversation)

    def expire(self, now: float) -> None:
        """Free the reservations of the conversations that have been idle for too long."""
        cutoff = now - self.return_model.reservation_seconds
        while self._paused and (oldest := next(iter(self._paused))).idle_since < cutoff:
            self._end(oldest)

    def _record_return(self, conversation: Conversation, arrived_at: float) -> None:
        late = not conversation.in_flight and conversation not in self._paused
        pause = 0.0 if conversation.in_flight else max(0.0, arrived_at - conversation.idle_since)
        self.return_model.record_return(conversation.application, pause, late=late)
        self._paused.pop(conversation, None)
        conversation.application = None

    def _end(self, conversation: Conversation) -> None:
        conversation.free_reservation()
        if conversation in self._paused:
            del self._paused[conversation]
            self.return_model.record_end(conversation.application)

    def _drop(self, conversation: Conversation) -> None:
        self._end(conversation)
        self._unindex(conversation)

    def _unindex(self, conversation: Conversation) -> None:
        self._known.pop(conversation, None)
        if self._by_key.get(conversation.key) is conversation:
            del self._by_key[conversation.key]
        if self._by_block.get(conversation.last_block_hash) is conversation:
            del self._by_block[conversation.last_block_hash]


def application_key(prefix: Prefix) -> int:
    """Return the hash of the prompt's first block, which tells one application from another."""
    return prefix.block_hashes[1] if prefix.tokens >= BLOCK_TOKENS else prefix.scope_hash
