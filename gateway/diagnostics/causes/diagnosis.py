"""A diagnosis attributes each uncached token to one cause.

From its start, a prompt divides into tokens that its worker had cached, that another worker had
cached, that were evicted, that would be cached had the prefix not changed, and that are new.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import inf

from budget.serving import ChatRequest
from gateway.diagnostics.causes.changes import Change, RequestPart
from gateway.diagnostics.causes.history import Comparison, Fingerprint, RequestHistory, SentChat
from gateway.diagnostics.causes.holders import Holder, Holders, WasLost
from gateway.diagnostics.causes.recent import SeenBlocks
from gateway.diagnostics.causes.shared import SharedPrompt, learn_chat, shared_chat
from router import BLOCK_TOKENS, Prefix

_SEEN_BLOCKS = 1 << 17
_RECALL_SLACK_TOKENS = 4  # a recall block is counted apart from the text beside it


class Cause(StrEnum):
    """A cause says why tokens missed the cache. The values are metric labels."""

    NEW_TEXT = "new_text"
    BUDGET_STEP = "budget_step"
    RECALL = "recall"
    EVICTION = "eviction"
    ROUTED_ELSEWHERE = "routed_elsewhere"
    TEMPLATE_REWRITE = "template_rewrite"
    CLIENT_CHANGE = "client_change"
    CONFIG_CHANGE = "config_change"
    UNKNOWN = "unknown"
    WORKER_LOSS = "worker_loss"


@dataclass(slots=True, kw_only=True)
class ServedPrompt:
    request: ChatRequest | None
    """A chat is given before cuts, without moved lines. A plain prompt has None."""
    has_moved_lines: bool
    follows_eviction: bool = False
    """The cut was changed because the last one had been evicted."""
    follows_outage: bool = False
    """It came to this model as a fallback, because its own had failed."""
    worker: str = ""
    recalled_tokens: int = 0
    prefix: Prefix
    arrived_at: float
    original_tokens: int
    preamble_tokens: int
    uncached_tokens: int
    elsewhere_tokens: int
    """Another worker's best predicted hit counts only if it beat the chosen worker's."""
    block_tokens: int
    """The worker caches whole blocks of this size."""


@dataclass(slots=True)
class Diagnosis:
    causes: dict[Cause, int]
    changes: Sequence[Change] = ()


@dataclass(slots=True)
class _PrefixBreak:
    cause: Cause
    reusable_tokens: int
    changes: Sequence[Change] = ()


class Diagnoser:
    """The diagnoser compares prompts with earlier ones, on one thread. It keeps no prompt text."""

    def __init__(
        self,
        secret: int | None = None,
        publish: Callable[[SharedPrompt], None] | None = None,
        *,
        sees_all_traffic: bool = True,
    ) -> None:
        """`publish` gets each shared prompt, for replicas with the same `secret` to `learn`."""
        self._publish, self._sees_all_traffic = publish, sees_all_traffic
        self._seen = SeenBlocks(_SEEN_BLOCKS)
        self._history = RequestHistory(secrets.randbits(64) if secret is None else secret)
        self._holders = Holders()
        self._reconfigured_at = -inf

    def reconfigure(self, now: float) -> None:
        """Note that the gateway writes prompts differently from now on."""
        self._reconfigured_at = now
        self._history.forget_preambles()

    def learn(self, shared: SharedPrompt, now: float) -> None:
        arrived_at = now - shared.age_seconds
        self._seen.add(shared.block_hashes, arrived_at)
        self._holders.replace(
            shared.block_hashes, Holder(shared.worker, arrived_at, shared.conversation_key)
        )
        if shared.chat:
            learn_chat(self._history, shared.chat, arrived_at)

    def diagnose(
        self, served: ServedPrompt, now: float, was_lost: WasLost | None = None
    ) -> Diagnosis:
        prefix, tokens, broken, comparison = served.prefix, served.prefix.tokens, None, None
        blocks = self._seen.add(prefix.block_hashes, served.arrived_at)
        seen = (blocks - 1) * BLOCK_TOKENS
        if served.request:
            sent = SentChat(
                served.request,
                prefix,
                served.original_tokens,
                served.recalled_tokens,
                served.arrived_at,
            )
            comparison = self._history.add(sent, blocks)
            if comparison.before and comparison.extends:
                seen = max(seen, comparison.before.tokens)
            else:
                broken = _explain(comparison, served, self._reconfigured_at)
        if self._publish:
            chat = shared_chat(comparison.current, comparison.before) if comparison else None
            self._publish(
                SharedPrompt(
                    now - served.arrived_at,
                    prefix.block_hashes,
                    chat,
                    served.worker,
                    prefix.conversation_key,
                )
            )
        # A worker always computes the last token, and so the whole block that holds it.
        seen = min(seen, tokens - 1) // served.block_tokens * served.block_tokens
        cached = max(0, tokens - served.uncached_tokens)
        held = max(cached, min(served.elsewhere_tokens, tokens))
        once_held = max(held, seen)
        lost = max(0, min(broken.reusable_tokens, tokens) - once_held) if broken else 0
        causes = {
            Cause.ROUTED_ELSEWHERE: held - cached,
            Cause.EVICTION: once_held - held,
            Cause.NEW_TEXT: served.uncached_tokens - (once_held - cached) - lost,
        }
        if broken and lost:
            causes[broken.cause] = causes.get(broken.cause, 0) + lost
        if comparison and comparison.newest_share is not None and not self._sees_all_traffic:
            conversation_tokens = served.original_tokens - served.preamble_tokens
            _mark_unknown(causes, int(conversation_tokens * comparison.newest_share))
        if was_lost and (blamed := self._caused_by_loss(served, was_lost)):
            causes[Cause.WORKER_LOSS] = sum(causes.pop(cause, 0) for cause in blamed)
        return Diagnosis(causes, broken.changes if broken and lost else ())

    def _caused_by_loss(self, served: ServedPrompt, was_lost: WasLost) -> tuple[Cause, ...]:
        """Return the causes whose tokens missed only because a worker went away."""
        key, sent_before = served.prefix.conversation_key, (Cause.EVICTION, Cause.ROUTED_ELSEWHERE)
        holder = Holder(served.worker, served.arrived_at, key)
        last = self._holders.replace(served.prefix.block_hashes, holder)
        is_new_here = not last or last.conversation_key != key
        if served.follows_outage and is_new_here and _has_reply(served.request):
            return *sent_before, Cause.NEW_TEXT, Cause.UNKNOWN  # its own model had the history
        return sent_before if last and was_lost(last.worker, last.since) else ()


def _has_reply(request: ChatRequest | None) -> bool:
    return bool(request and any(message["role"] == "assistant" for message in request["messages"]))


def _mark_unknown(causes: dict[Cause, int], newest_tokens: int) -> None:
    """Take back what only the unseen turns could show: that text is new, or what moved it."""
    guessed = (Cause.NEW_TEXT, Cause.BUDGET_STEP, Cause.RECALL, Cause.TEMPLATE_REWRITE)
    unknown = sum(causes.get(cause, 0) for cause in guessed) - newest_tokens
    if unknown >= BLOCK_TOKENS:
        causes |= dict.fromkeys(guessed, 0)
        causes |= {Cause.NEW_TEXT: newest_tokens, Cause.UNKNOWN: unknown}


def _explain(
    comparison: Comparison, served: ServedPrompt, reconfigured_at: float
) -> _PrefixBreak | None:
    """Find why a prompt does not extend an earlier one, and how many of its tokens are not new."""
    current, before, changes = comparison.current, comparison.before, comparison.changes
    if before is None:
        return (
            _PrefixBreak(Cause.CLIENT_CHANGE, served.preamble_tokens, changes) if changes else None
        )
    growth = max(0, current.original_tokens - before.original_tokens)
    # Where old text has shrunk, the growth understates the new text.
    conversation_tokens = current.original_tokens - served.preamble_tokens
    new_tokens = max(growth, int(conversation_tokens * comparison.new_share))
    if before.arrived_at < reconfigured_at <= current.arrived_at:
        return _PrefixBreak(Cause.CONFIG_CHANGE, current.tokens - new_tokens)
    has_recall = bool(current.recalled_tokens or before.recalled_tokens)
    moved_tokens = abs(_cut_tokens(current) - _cut_tokens(before))
    stepped = moved_tokens > (_RECALL_SLACK_TOKENS if has_recall else 0)
    if stepped:  # many templates ignore these two, so the step is the surer cause
        changes = [c for c in changes if c.part not in (RequestPart.DOCUMENTS, RequestPart.OPTIONS)]
    if changes:
        only_grew = current.messages[: len(before.messages)] == before.messages
        reusable_tokens = current.tokens - (growth if only_grew else new_tokens)
        return _PrefixBreak(Cause.CLIENT_CHANGE, reusable_tokens, changes)
    if stepped:
        cause = Cause.EVICTION if served.follows_eviction else Cause.BUDGET_STEP
        return _PrefixBreak(cause, current.tokens - growth)
    if has_recall:
        return _PrefixBreak(Cause.RECALL, current.tokens - growth)
    # A moved line ends each prompt, and the next one does not repeat it.
    slack = 2 * BLOCK_TOKENS if served.has_moved_lines else 0
    return _PrefixBreak(Cause.TEMPLATE_REWRITE, current.tokens - new_tokens - slack)


def _cut_tokens(sent: Fingerprint) -> int:
    return sent.original_tokens + sent.recalled_tokens - sent.tokens
