"""A cleared result returns beside the newest one, when the newest turn names its subject.

It takes only room that is free, and stays where it is until a step cuts it again.
"""

from budget.cutting.state import CutState, Returned
from budget.cutting.subjects import Subjects
from budget.pools import Pool
from budget.prose import parsed, strings
from budget.records import wording
from budget.spans import Kind, Span


class Returns:
    def __init__(self, state: CutState, subjects: Subjects) -> None:
        self._state, self._subjects = state, subjects
        self._copies: dict[Span, Span] = {}

    def owed_tokens(self) -> int:
        """Returns the room for the results that the client takes the model to have.

        A step makes this room if it must, since the model has no other way to get them.
        """
        owed = self._owed()
        return min(sum(map(self._tokens, owed)), self._most_owed_tokens()) if owed else 0

    def bring_back(self, free_tokens: int) -> None:
        state, params = self._state, self._state.params
        for result in self._owed():
            free_tokens -= self._add(result, min(free_tokens, self._most_owed_tokens()), 0)
        free_tokens = min(free_tokens, int(self._room() * params.return_share))
        if quota := state.settings.quotas.get(Pool.TOOL_RESULTS):
            free_tokens = min(free_tokens, quota - state.used(Pool.TOOL_RESULTS))
        for result in self._subjects.named_results(params.returned_results):
            if not self._present_tokens(result) and not result.is_error:
                fits = self._tokens(result) <= free_tokens
                most = free_tokens if fits else min(free_tokens, params.returned_part_tokens)
                free_tokens -= self._add(result, most, params.least_part_tokens)

    def _owed(self) -> list[Span]:
        """Returns the results that a note refers to, of which more could be in the prompt."""
        owed = []
        for result in self._subjects.referred_to:
            most = self._most_owed_tokens()
            wanted = self._size(result) if self._tokens(result) <= most else most // 2
            owed += [result] if self._present_tokens(result) < wanted else []
        return owed

    def _add(self, result: Span, most_tokens: int, least_part_tokens: int) -> int:
        """Adds a result, or as much of it as fits, to the newest turn. Returns what that costs."""
        state, tokens = self._state, self._tokens(result)
        hosts = [s for s in state.newest if s.kind in (Kind.TOOL_RESULT, Kind.DECISION) and s.tool]
        framing_tokens = tokens - self._size(result)
        if not hosts or most_tokens < min(tokens, max(least_part_tokens, 2 * framing_tokens)):
            return 0
        call = (result.tool, result.arguments)
        host = next((span for span in hosts if (span.tool, span.arguments) == call), hosts[0])
        copy = Span(Kind.TOOL_RESULT, state.turn, host.address, self._text(result), tokens)
        state.bring_back(copy, Returned(host, self._opening(result)))
        if tokens > most_tokens:
            state.shrink(copy, most_tokens)
        self._subjects.add_copy(result, copy)
        self._copies[result] = copy
        return state.size(copy)

    def _present_tokens(self, result: Span) -> int:
        latest = self._copies.get(result, result)
        return 0 if self._state.is_gone(latest) else self._state.size(latest)

    def _tokens(self, result: Span) -> int:
        framing = self._opening(result) + wording.RETURN_CLOSING
        return self._size(result) + self._state.texts.count(framing)

    def _text(self, result: Span) -> str:
        text = self._state.text(result)
        return "\n".join(strings(parsed(text))) if result.kind is Kind.TOOL_CALL else text

    def _size(self, result: Span) -> int:
        return self._state.whole_size(result)

    def _opening(self, result: Span) -> str:
        subjects = self._subjects
        return wording.return_opening(
            result, subjects.outputs.get(result), subjects.later_calls(result)
        )

    def _room(self) -> int:
        return self._state.settings.tokens - self._state.lasting_tokens

    def _most_owed_tokens(self) -> int:
        return int(self._room() * self._state.params.owed_share)
