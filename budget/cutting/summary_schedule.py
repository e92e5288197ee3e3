"""The summary schedule says at which turns a summary must be written, for a step to come."""

from budget.cutting.state import CutState
from budget.pools import Pool


def is_summary_due(state: CutState, last_due_turn: int, trigger_tokens: int) -> bool:
    """Returns whether a step will soon want a summary up to the newest turn."""
    settings, recent_turns = state.settings, state.params.recent_turns
    since_fold = state.turn - state.last_fold_turn
    is_periodic = (since_fold + recent_turns) % settings.summary_turns == 0
    is_behind = last_due_turn < folded_until(state) - 1
    is_stale = last_due_turn <= state.last_step_turn and state.turn - last_due_turn >= recent_turns
    options_apply = state.turn + recent_turns >= settings.exempt_turns or bool(state.step_turns)
    is_wanted = is_behind or (is_periodic and options_apply)
    return is_wanted or (is_stale and _is_near(state, trigger_tokens))


def folded_until(state: CutState) -> int:
    """Returns the turn after the last folded one, which is where the summary stands."""
    return state.folds.groups[-1].stop if state.folds.groups else 1


def _is_near(state: CutState, trigger_tokens: int) -> bool:
    share, lasting = state.params.summary_near_share, state.lasting_tokens
    quota = None if state.settings.borrow else state.settings.quotas.get(Pool.HISTORY)
    if quota and state.used(Pool.HISTORY) > quota * share:
        return True
    return state.tokens - lasting > (trigger_tokens - lasting) * share
