"""A reading is what a conversation's messages have shown, so that later ones can be read alone."""

from dataclasses import dataclass

from budget.chat.instructions import Skills
from budget.chat.user_text import Labels
from budget.usage import PoolWeights


@dataclass(frozen=True, slots=True)
class Reading:
    messages: int
    turns: int
    labels: Labels | None
    """There are no labels until the user has given the task."""
    skills: Skills
    weights: PoolWeights
    is_whole_turn: bool
    """A final assistant message is one to be continued, and reads otherwise once it is a reply."""

    @property
    def is_resumable(self) -> bool:
        return self.labels is not None and self.is_whole_turn
