"""A limit is a scope, a trigger and a target. A step enforces these limits, in this order.

Each is made only when the one before has been enforced, so it sees what that one left.
"""

import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from budget.cutting.holds import Holds
from budget.cutting.rank import LAST_RESORTS, RECOVERABLE, USER_TEXT, Loss, unread_text
from budget.cutting.state import CutState
from budget.pools import Pool
from budget.spans import LASTING, POOLS, Kind

_BEFORE_LAST_RESORTS = frozenset({"shrink_retrieval", "clear_tool_results", "compress_history"})


class Limit(NamedTuple):
    """If `used` is over the trigger, the lowest ranks in the scope go until it meets the target."""

    losses: Collection[Loss]
    used: Callable[[], int]
    trigger_tokens: float
    target_tokens: float
    last_turn: int = sys.maxsize
    """The scope is the `losses` in the turns up to this one."""


@dataclass(frozen=True, slots=True)
class Step:
    state: CutState
    holds: Holds
    trigger_tokens: int
    """The total at which the next step is due."""
    added_tokens: int
    """The room that recall would like, and that a result which must return needs."""
    has_archived: Callable[[], bool]

    def total(self) -> int:
        return self.state.tokens

    def fixed(self) -> int:
        """Returns the tokens that stay however much recoverable text goes."""
        return self.state.lasting_tokens + self.holds.tokens()

    def newest(self) -> int:
        return self.state.cost(span for span in self.state.newest if span.kind not in LASTING)


def user_text(step: Step, most_tokens: int, *, must_cut: bool = False) -> Iterator[Limit]:
    """The user's text stays while it fits beside the newest exchange. Then half of it goes.

    From then on it also leaves room for recall and recent replies. Each loss is a limit of its
    own, so that a dearer one begins only if the cheaper ones were not enough.
    """
    state, params = step.state, step.state.params
    room = most_tokens - state.pinned_tokens
    shares = params.decisions_trigger_share, params.decisions_target_share
    yield Limit([Loss.DECISION], step.holds.decision_tokens, room * shares[0], room * shares[1])
    question = state.cost(unread_text(state))
    # A question that cannot fit will be shrunk or refused. It must not take all else with it.
    left = room - question if question < room * params.question_share else room // 2
    base = state.pinned_tokens + question
    recent = state.cost(s for s in state.last_turns(params.recent_turns) if s.kind is Kind.REPLY)
    for loss in USER_TEXT if state.settings.archives else ():
        target, spare = base + left * params.user_text_share, float(step.newest())
        if must_cut or step.has_archived():
            target = base + max(0, left - step.added_tokens) * params.user_text_share
            spare += step.added_tokens + state.folds.record_tokens + left * params.growth_share
            spare += min(recent, left * params.recent_replies_share)
        yield Limit([loss], step.fixed, max(target, base + left - spare), target)


def summary(state: CutState) -> Iterator[Limit]:
    """All but the recent turns are folded every `summary_turns`, if they outweigh a summary."""
    settings, last_turn = state.settings, state.turn - state.params.recent_turns
    if settings.summary_turns and state.turn - state.last_fold_turn >= settings.summary_turns:
        older = (span for n in state.unfolded if n <= last_turn for span in state.spans_of(n))
        tokens = state.cost(span for span in older if span.kind not in LASTING)
        yield Limit([Loss.OLD_TURN], lambda: tokens, 2 * settings.summary_tokens, 0, last_turn)


def quotas(state: CutState, *, is_urgent: bool) -> Iterator[Limit]:
    """Each pool keeps to its quota. History is first, as a fold removes the others' text too."""
    params = state.params
    is_cooling_down = state.step_turns and state.turn - state.last_step_turn < params.cooldown_turns
    for pool, limits, spared_turns in (
        (Pool.HISTORY, _history_quota, params.recent_turns),
        (Pool.RETRIEVAL, _retrieval_quota, 0),
        (Pool.TOOL_RESULTS, _results_quota, 1),
    ):
        quota = state.settings.quotas.get(pool)
        if quota is None or state.used(pool) <= quota:
            continue
        # A quota that no cut can meet must not cause a cache miss on every turn.
        least = _recent_tokens(state, pool, spared_turns) + state.record_tokens_in(pool)
        if is_urgent or not (least > quota and is_cooling_down):
            yield from limits(state, partial(state.used, pool), quota)


def total(step: Step) -> Iterator[Limit]:
    """Recoverable text goes until there is room for later turns, and for what is to be added."""
    state, settings, params = step.state, step.state.settings, step.state.params
    room, newest = max(0, step.trigger_tokens - step.fixed()), step.newest()
    added_tokens = min(step.added_tokens, room * 2 // 3)
    room -= added_tokens
    beside_newest = newest + (room - newest) * params.fill_beside_newest_share
    filled = int(min(room, max(room * params.fill_share, beside_newest)))
    target_tokens = min(step.fixed() + filled, step.trigger_tokens)
    losses = [loss for name in settings.order for loss in RECOVERABLE.get(name, ())]
    if "tiers" in settings.order:
        yield from _tiers(step, target_tokens)
        yield Limit(losses, step.total, step.trigger_tokens, target_tokens)
    else:
        changes = state.changes
        yield Limit([loss for loss in losses if loss is Loss.BASE64], step.total, 0, 0)
        # If base64 alone has caused the step, the history stays.
        trigger = step.trigger_tokens - added_tokens if state.changes > changes else target_tokens
        yield Limit(losses, step.total, trigger, target_tokens)
    if settings.borrow and state.tokens > step.trigger_tokens:
        yield from quotas(state, is_urgent=state.tokens > settings.tokens)


def budget(step: Step) -> Iterator[Limit]:
    """The last resorts bring the total within the budget itself, and no further."""
    order, tokens = step.state.settings.order, step.state.settings.tokens
    if step.total() <= tokens:
        return
    resorts = LAST_RESORTS if _BEFORE_LAST_RESORTS.issubset(order) else ()
    yield Limit([loss for loss in resorts if loss <= Loss.NOTES], step.total, tokens, tokens)
    if step.total() > tokens:
        yield from user_text(step, tokens, must_cut=True)
    losses = [*resorts, *(USER_TEXT if resorts or "archive_user_text" in order else ())]
    yield Limit(losses, step.total, tokens, tokens)


def _tiers(step: Step, target_tokens: int) -> Iterator[Limit]:
    """Older turns go first. Recent turns and the newest one lose only what exceeds their share."""
    state, params, tokens = step.state, step.state.params, step.state.settings.tokens
    older = state.turn - params.tier_turns
    yield Limit([Loss.BASE64], step.total, 0, 0)
    yield Limit([Loss.OLD_TURN], step.total, target_tokens, target_tokens, older)
    kinds = (Kind.TOOL_RESULT, Kind.PASSAGE, Kind.MEDIA)
    newest = state.cost(span for span in state.newest if span.kind in kinds)
    recent = state.cost(s for s in state.last_turns(params.tier_turns) if s.kind not in LASTING)
    least = state.tokens - recent + newest + tokens * params.tier_recent_share
    target = max(target_tokens, least)
    losses = (Loss.EARLIER_RETRIEVAL, Loss.READ_RESULT, Loss.OLD_TURN)
    yield Limit(losses, step.total, target, target)
    target = max(step.trigger_tokens, state.tokens - newest + tokens * params.tier_newest_share)
    yield Limit([Loss.LATEST_RETRIEVAL], step.total, target, target)
    yield Limit([Loss.UNREAD_RESULT], step.total, max(target, tokens), max(target, tokens))


def _history_quota(state: CutState, used: Callable[[], int], quota: int) -> Iterator[Limit]:
    yield Limit([Loss.OLD_TURN], used, quota, 0, state.turn - state.params.recent_turns)


def _retrieval_quota(state: CutState, used: Callable[[], int], quota: int) -> Iterator[Limit]:
    yield Limit([Loss.EARLIER_RETRIEVAL], used, quota, quota * state.params.quota_fill_share)
    yield Limit([Loss.LATEST_RETRIEVAL], used, quota, quota)


def _results_quota(state: CutState, used: Callable[[], int], quota: int) -> Iterator[Limit]:
    """The newest results stay if that leaves room for two more rounds of their size."""
    params = state.params
    spans = (span for kind in (Kind.TOOL_RESULT, Kind.MEDIA) for span in state.uncut[kind])
    read = [span for span in spans if span.turn < state.turn and state.is_worth_clearing(span)]
    newest = sorted(read, key=lambda span: span.turn)[-params.whole_results :]
    yield Limit([Loss.READ_RESULT], used, 0, 0, newest[0].turn - 1 if newest else state.turn)
    unread = _recent_tokens(state, Pool.TOOL_RESULTS, 1)

    def records() -> int:
        return used() - unread - sum(map(state.size, filter(state.is_uncut, newest)))

    most = quota * params.quota_records_share
    yield Limit([Loss.OLD_TURN], records, most, most, state.turn - params.recent_turns)
    # One round is enough for the very newest, if there has been no step lately.
    earlier_steps = [turn for turn in state.step_turns[-2:] if turn < state.turn]
    had_pause = not earlier_steps or state.turn - earlier_steps[-1] >= params.recent_turns
    for span in newest:
        rounds = 1 if had_pause and span is newest[-1] else 2
        most = quota - rounds * max(unread, state.size(span))
        yield Limit([Loss.READ_RESULT], used, most, most, span.turn)


def _recent_tokens(state: CutState, pool: Pool, turns: int) -> int:
    spans = state.last_turns(turns) if turns else ()
    return state.cost(span for span in spans if POOLS[span.kind] is pool)
