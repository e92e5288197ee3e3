"""A written cut is a cutter with the text of its last step, which holds until the next step."""

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from budget.chat.write import Entry, lay_out, write_request
from budget.counting.checkpoints import checkpoint
from budget.cutting.cutter import Cutter
from budget.cutting.edits import returned_texts, write_edits
from budget.pools import Pool
from budget.prompt import ChatRequest
from budget.recall.search import Recalled, recall
from budget.spans import Conversation, Edits, Span
from budget.usage import saved_tokens

_SECONDS_PER_TURN = 1.5e-4


@dataclass(slots=True)
class StepText:
    """What has been worked out for one step. Each part is added when it is first needed."""

    version: Hashable
    edits: Edits
    """The edits are without prefixes, which come and go between steps."""
    last_turn: int
    recalled: dict[tuple[Span, int], Recalled | None] = field(default_factory=dict)
    layout: tuple[dict[Span, str], list[Entry]] | None = None
    """With these prefixes, the turns up to the step become these messages."""
    savings: tuple[int, dict[Pool, int]] | None = None

    def saved_tokens(
        self, conversation: Conversation, last_user_turn: int, count: Callable[[str], int]
    ) -> dict[Pool, int]:
        """Returns what the edits save in each pool. A report may ask after its request's fit."""
        turn, savings = min(last_user_turn, self.last_turn), self.savings
        if not savings or savings[0] != turn:
            self.savings = savings = turn, saved_tokens(conversation, self.edits, turn, count)
        return savings[1]


class Written(NamedTuple):
    request: ChatRequest
    edits: Edits
    recalled: list[Recalled]
    step: StepText


class WrittenCut:
    def __init__(self, cutter: Cutter) -> None:
        self.cutter = cutter
        self.text_bytes = 0
        self._step: StepText | None = None

    def write(self, request: ChatRequest, summary: str) -> Written | None:
        """Returns the cut request, or None if nothing is cut."""
        state, step = self.cutter.state, self._step_text(summary)
        if not (step.edits.texts or step.edits.folds):
            return None
        rooms = {(room.question[0], room.tokens): room for room in self.cutter.recall.rooms}
        step.recalled = {
            key: step.recalled[key] if key in step.recalled else recall(state, room)
            for key, room in rooms.items()
        }
        recalled = {found.question: found for found in step.recalled.values() if found}
        prefixes = returned_texts(state) | {span: found.block for span, found in recalled.items()}
        edits = replace(step.edits, prefixes=prefixes)

        turns, after_step = state.conversation.turns, step.last_turn + 1
        early = {span: text for span, text in prefixes.items() if span.turn < after_step}
        if not step.layout or step.layout[0] != early:
            step.layout = early, lay_out(turns[:after_step], edits)
        # Only passages of this request alone are cut after the step's turn.
        later = replace(edits, folds=(), dropped=frozenset())
        entries = step.layout[1] + lay_out(turns[after_step:], later)
        texts = [*edits.texts.values(), *prefixes.values(), *(f.record for f in edits.folds)]
        self.text_bytes = 2 * sum(map(sys.getsizeof, texts))  # the layout may have joined them
        written = write_request(request, entries, state.conversation, edits)
        return Written(written, edits, list(recalled.values()), step)

    def _step_text(self, summary: str) -> StepText:
        state = self.cutter.state
        version = state.edits_version, summary
        if not self._step or self._step.version != version:
            checkpoint(state.turn * _SECONDS_PER_TURN)
            self._step = StepText(version, write_edits(state, summary), state.last_step_turn)
        return self._step
