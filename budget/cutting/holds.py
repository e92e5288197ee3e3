"""A held turn is not folded with the old ones, because later work depends on it."""

import re
from enum import Enum, auto

from budget.cutting.state import CutState
from budget.prose import first_line, is_prose, parsed, strings
from budget.spans import LASTING, Kind, Span, Turn

_TODO_TOOL = re.compile(r"(?=.{,80}?(?:write|update|set)).{,80}?(?:todo|(?<![a-z])plan$)")
_LEAST_OUTLINE_CHARS = 160
_ASKS = re.compile("[?？؟]")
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
        self._proposing: set[int] = set()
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
                self._proposing.add(number)
        if calls and self._answered:
            self._agreed = [*self._agreed, self._answered][-state.params.agreed_turns :]
        self._answered = number if turn.question and not calls else 0
        if self._answered and not self._goes_on(turn):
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
        for hold, numbers in (
            (Hold.OUTLINE, self._outlines.values()),
            (Hold.DECISION, self._deciding),
            (Hold.AGREED, self._agreed),
        ):
            for number in numbers:
                is_proposal = hold is Hold.AGREED or number in self._proposing
                share = params.held_proposal_share if is_proposal else params.held_share
                share = params.outline_share if hold is Hold.OUTLINE else share
                held |= {number: hold} if turns[number].reply_tokens <= room * share else {}
        held |= dict.fromkeys(self._instructing, Hold.INSTRUCTIONS)
        return {n: hold for n, hold in held.items() if n in state.unfolded and n < state.turn}

    def tokens(self) -> int:
        """Returns what the held turns cost once their results are cleared, beside lasting text."""
        return sum(map(self._turn_tokens, self.current()))

    def decision_tokens(self) -> int:
        """Returns the same for decisions, but for the largest, which may be a whole proposal."""
        sizes = [
            self._turn_tokens(n) for n, hold in self.current().items() if hold is Hold.DECISION
        ]
        return sum(sizes) - max(sizes, default=0)

    def _turn_tokens(self, number: int) -> int:
        spans = (span for span in self._state.spans_of(number) if span.kind not in LASTING)
        return self._state.cost(span for span in spans if not self._is_clearable(span))

    def _goes_on(self, turn: Turn) -> bool:
        """Returns whether an exchange such as "Shall I go on?" or "Continue" starts nothing new."""
        state, params = self._state, self._state.params
        is_brief = turn.reply_tokens <= params.brief_reply_tokens
        asks = is_brief and any(s.kind is Kind.REPLY and _ASKS.search(s.text) for s in turn.spans)
        return asks or state.cost(turn.question) <= params.brief_question_tokens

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
