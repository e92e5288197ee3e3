"""A held turn is not folded with the old ones, because later work depends on it."""

import re
from enum import Enum, auto

from budget.cutting.state import CutState
from budget.prose import first_line, is_prose, parsed, strings
from budget.spans import LASTING, Kind, Span, Turn

_TODO_TOOL = re.compile(r"(?=.{,80}?(?:write|update|set)).{,80}?(?:todo|(?<![a-z])plan$)")
_LEAST_OUTLINE_CHARS = 160
_FILE_NAME = re.compile(r"\S+\.\w{1,5}|\S*/\S*")


class Hold(Enum):
    INSTRUCTIONS = auto()  # it loaded instructions that are still in the prompt
    AGREED = auto()  # the user answered its reply, and the work that followed is going on
    DECISION = auto()  # it holds the user's answer, refusal or approval
    OUTLINE = auto()  # it is a tool's latest to-do list, or its latest proposal in prose


class Holds:
    def __init__(self, state: CutState) -> None:
        self._state = state
        self._instructing: dict[int, list[Span]] = {}
        self._deciding: set[int] = set()
        self._outlines: dict[str, int] = {}
        self._agreed: list[int] = []
        self._answered = 0

    def add_turn(self, turn: Turn) -> None:
        state, number = self._state, self._state.turn
        calls = [span for span in turn.spans if span.kind is Kind.TOOL_CALL]
        for span in turn.spans:
            if span.kind is Kind.INSTRUCTIONS:
                self._instructing.setdefault(number, []).append(span)
            elif span.kind is Kind.DECISION:
                self._deciding.add(number)
        for call in calls:
            self._outlines.pop(call.tool, None)
            if _TODO_TOOL.match(call.tool.casefold()) or state.texts.cached(is_outline, call.text):
                self._outlines[call.tool] = number
        if calls and self._answered:
            self._agreed = [*self._agreed, self._answered][-state.params.agreed_turns :]
        self._answered = number if turn.question and not calls else 0
        # After a brief message such as "continue", the earlier work still goes on.
        if self._answered and state.cost(turn.question) > state.params.brief_question_tokens:
            self._agreed = []

    def current(self) -> dict[int, Hold]:
        """Returns the earlier turns that are held, each with its strongest reason."""
        state, params = self._state, self._state.params
        self._deciding &= state.unfolded.keys()
        self._instructing = {
            number: spans
            for number, spans in self._instructing.items()
            if not state.cleared.issuperset(spans)
        }
        room, turns = state.settings.tokens - state.pinned_tokens, state.conversation.turns
        held: dict[int, Hold] = {}
        for hold, numbers, share in (
            (Hold.OUTLINE, self._outlines.values(), params.outline_share),
            (Hold.DECISION, self._deciding, params.held_share),
            (Hold.AGREED, self._agreed, params.held_share),
        ):
            held |= {n: hold for n in numbers if turns[n].reply_tokens <= room * share}
        held |= dict.fromkeys(self._instructing, Hold.INSTRUCTIONS)
        return {n: hold for n, hold in held.items() if n in state.unfolded and n < state.turn}

    def tokens(self, only: Hold | None = None) -> int:
        """Returns what the held turns cost once their results are cleared, beside lasting text."""
        state = self._state
        numbers = (number for number, hold in self.current().items() if only in (None, hold))
        spans = (span for number in numbers for span in state.spans_of(number))
        return state.cost(s for s in spans if s.kind not in LASTING and not self._is_clearable(s))

    def _is_clearable(self, span: Span) -> bool:
        kinds = (Kind.TOOL_RESULT, Kind.MEDIA, Kind.REASONING, Kind.PASSAGE)
        return span.kind in kinds and self._state.is_worth_clearing(span)


def is_outline(arguments: str) -> bool:
    """Returns whether a call's arguments are several lines or items of prose, and for no file."""
    values = list(strings(parsed(arguments)))
    if any(_FILE_NAME.fullmatch(value) for value in values):
        return False
    lines = (line.strip("#*-.0123456789 ") for value in values for line in value.splitlines()[:64])
    return sum(len(line) for line in lines if is_prose(first_line(line))) >= _LEAST_OUTLINE_CHARS
