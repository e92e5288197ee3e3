"""Books a prompt's exact total to the pools, in proportion to the spans' costs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from budget.cutting.spans import PINNED, POOLS, Conversation, Edits, Kind, Span, Turn
from budget.pools import MessageCost, Pool, PoolUse

K = TypeVar("K")


@dataclass(slots=True)
class Weights:
    """The cost of some turns."""

    pool_tokens: tuple[int, ...]
    """In the order of `Pool`."""
    fleeting_tokens: int


NO_WEIGHTS = Weights((0,) * len(Pool), 0)


def apportion(total: int, weights: Mapping[K, int]) -> dict[K, int]:
    """Whole shares that add up to the total. Without any weight, the last key gets it all."""
    shares = dict.fromkeys(weights, 0)
    weight_left = sum(weights.values())
    for key, weight in weights.items():
        if weight:
            shares[key] = round(total * weight / weight_left)
            total, weight_left = total - shares[key], weight_left - weight
    if total:
        shares[next(reversed(shares))] += total
    return shares


def pool_use(
    conversation: Conversation,
    edits: Edits,
    totals: tuple[int, int],
    count: Callable[[str], int],
    quotas: Mapping[Pool, int],
) -> dict[Pool, PoolUse]:
    """`totals` are the original and the forwarded count. An uncut pool shows no change."""
    before = dict.fromkeys(Pool, 0)
    before[Pool.SYSTEM_SCHEMA] = conversation.head_tokens
    saved = dict.fromkeys(Pool, 0)
    last_user_turn = max(
        (number for number, turn in enumerate(conversation.turns) if turn.has_user_message),
        default=0,
    )
    folded = edits.folded_turns
    for span in conversation.spans():
        tokens = 0 if span.fleeting and span.turn <= last_user_turn else span.tokens
        pool = POOLS[span.kind]
        before[pool] += tokens + span.frame_tokens
        if span in edits.texts:
            saved[pool] += tokens - count(edits.texts[span])
        elif span.turn in folded and span.kind not in PINNED:
            saved[pool] += tokens + span.frame_tokens
    for fold in edits.folds:
        saved[Pool.HISTORY] -= count(fold.record + fold.bridge) + conversation.message_tokens

    original, forwarded = totals
    after = apportion(forwarded, {pool: max(0, before[pool] - saved[pool]) for pool in Pool})
    # Records of results can make the history grow; that growth is known, and the rest is shared.
    grown = {pool: min(after[pool], max(0, -saved[pool])) for pool in Pool}
    gone = original - forwarded + sum(grown.values())
    lost = apportion(gone, {pool: max(0, saved[pool]) for pool in Pool})
    return {
        pool: PoolUse(after[pool] + lost[pool] - grown[pool], after[pool], quotas.get(pool))
        for pool in Pool
    }


def add_turns(weights: Weights, turns: Iterable[Turn]) -> Weights:
    costs = dict(zip(Pool, weights.pool_tokens, strict=True))
    fleeting = weights.fleeting_tokens
    for turn in turns:
        for span in turn.spans:
            costs[POOLS[span.kind]] += span.frame_tokens + (0 if span.fleeting else span.tokens)
            fleeting += span.tokens if span.fleeting else 0
        if turn.has_user_message:
            fleeting = 0
    return Weights(tuple(costs.values()), fleeting)


def uncut_pool_use(
    weights: Weights, conversation: Conversation, tokens: int, quotas: Mapping[Pool, int]
) -> dict[Pool, PoolUse]:
    """What `pool_use` gives without edits. The `weights` stand for the conversation's turns."""
    weights = add_turns(weights, [Turn([*conversation.passages])])
    costs = dict(zip(Pool, weights.pool_tokens, strict=True))
    costs[Pool.SYSTEM_SCHEMA] = max(0, costs[Pool.SYSTEM_SCHEMA] + conversation.head_tokens)
    costs[POOLS[Kind.REASONING]] += weights.fleeting_tokens
    shares = apportion(tokens, costs)
    return {pool: PoolUse(share, share, quotas.get(pool)) for pool, share in shares.items()}


def message_costs(
    conversation: Conversation, edits: Edits, count: Callable[[str], int]
) -> list[MessageCost]:
    def left(span: Span) -> int:
        if span.turn in edits.folded_turns and span.kind not in PINNED:
            return 0
        return span.frame_tokens + (
            count(edits.texts[span]) if span in edits.texts else span.tokens
        )

    costs = []
    for turn in conversation.turns:
        for _, group in groupby(turn.spans, lambda span: span.address[0]):
            spans = list(group)
            largest = max(spans, key=lambda span: span.tokens)
            tokens = sum(span.tokens + span.frame_tokens for span in spans)
            pool = POOLS[largest.kind]
            costs.append(MessageCost(largest.turn, pool, tokens, sum(map(left, spans))))
    return costs
