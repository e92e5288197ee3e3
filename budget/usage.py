"""A prompt's exact token count is divided among the pools, by the spans' costs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from budget.pools import MessageCost, Pool, PoolUse
from budget.spans import POOLS, Conversation, Edits, Kind, Span, Turn

K = TypeVar("K")


@dataclass(slots=True)
class PoolWeights:
    """Pool weights are the estimated tokens of some turns, by pool."""

    pool_tokens: tuple[int, ...]
    """The weights are in the order of `Pool`."""
    droppable_tokens: int
    """The template will drop this much reasoning at the next user message."""
    last_user_turn: int = 0


NO_WEIGHTS = PoolWeights((0,) * len(Pool), 0)


def apportion(total: int, weights: Mapping[K, int]) -> dict[K, int]:
    """Splits a total into whole shares by weight. With no weight, the last key gets it all."""
    shares = dict.fromkeys(weights, 0)
    weight_left = sum(weights.values())
    for key, weight in weights.items():
        if weight:
            shares[key] = round(total * weight / weight_left)
            total, weight_left = total - shares[key], weight_left - weight
    if total:
        shares[next(reversed(shares))] += total
    return shares


def saved_tokens(
    conversation: Conversation, edits: Edits, last_user_turn: int, count: Callable[[str], int]
) -> dict[Pool, int]:
    """Returns the estimated tokens that edits save in each pool, but for their prefixes."""
    saved = dict.fromkeys(Pool, 0)
    for span in conversation.spans():
        tokens = 0 if span.template_drops and span.turn <= last_user_turn else span.tokens
        if span in edits.texts:
            saved[POOLS[span.kind]] += tokens - count(edits.texts[span])
        elif span in edits.dropped:
            saved[POOLS[span.kind]] += tokens + span.markup_tokens
    for fold in edits.folds:
        saved[Pool.HISTORY] -= count(fold.record + fold.bridge) + conversation.message_tokens
    return saved


def pool_use(
    before: Mapping[Pool, int],
    saved: Mapping[Pool, int],
    totals: tuple[int, int],
    quotas: Mapping[Pool, int],
) -> dict[Pool, PoolUse]:
    """Returns each pool's usage. `totals` are the exact counts before and after the edits."""
    original, forwarded = totals
    after = apportion(forwarded, {pool: max(0, before[pool] - saved[pool]) for pool in Pool})
    # Records and recall can make a pool grow; that growth is known, and the rest is shared.
    grown = {pool: min(after[pool], max(0, -saved[pool])) for pool in Pool}
    removed = original - forwarded + sum(grown.values())
    lost = apportion(removed, {pool: max(0, saved[pool]) for pool in Pool})
    return {
        pool: PoolUse(after[pool] + lost[pool] - grown[pool], after[pool], quotas.get(pool))
        for pool in Pool
    }


def add_turns(weights: PoolWeights, turns: Iterable[Turn], first_turn: int) -> PoolWeights:
    costs = dict(zip(Pool, weights.pool_tokens, strict=True))
    droppable, last_user_turn = weights.droppable_tokens, weights.last_user_turn
    for number, turn in enumerate(turns, first_turn):
        for span in turn.spans:
            dropped = span.tokens if span.template_drops else 0
            costs[POOLS[span.kind]] += span.markup_tokens + span.tokens - dropped
            droppable += dropped
        if turn.has_user_message:
            droppable, last_user_turn = 0, number
    return PoolWeights(tuple(costs.values()), droppable, last_user_turn)


def pool_tokens(weights: PoolWeights, conversation: Conversation) -> dict[Pool, int]:
    """Returns each pool's estimated tokens. `weights` replace the conversation's turns."""
    costs = dict(zip(Pool, weights.pool_tokens, strict=True))
    costs[Pool.SYSTEM_SCHEMA] = max(0, costs[Pool.SYSTEM_SCHEMA] + conversation.fixed_tokens)
    costs[POOLS[Kind.REASONING]] += weights.droppable_tokens
    costs[Pool.RETRIEVAL] += sum(span.tokens for span in conversation.passages)
    return costs


def uncut_pool_use(
    weights: PoolWeights, conversation: Conversation, tokens: int, quotas: Mapping[Pool, int]
) -> dict[Pool, PoolUse]:
    shares = apportion(tokens, pool_tokens(weights, conversation))
    return {pool: PoolUse(share, share, quotas.get(pool)) for pool, share in shares.items()}


def message_costs(
    conversation: Conversation, edits: Edits, count: Callable[[str], int]
) -> list[MessageCost]:
    def left(span: Span) -> int:
        if span in edits.dropped:
            return 0
        tokens = count(edits.texts[span]) if span in edits.texts else span.tokens
        return span.markup_tokens + tokens

    costs = []
    for turn in conversation.turns:
        for _, group in groupby(turn.spans, lambda span: span.address[0]):
            spans = list(group)
            largest = max(spans, key=lambda span: span.tokens)
            tokens = sum(span.tokens + span.markup_tokens for span in spans)
            pool = POOLS[largest.kind]
            costs.append(MessageCost(largest.turn, pool, tokens, sum(map(left, spans))))
    return costs
