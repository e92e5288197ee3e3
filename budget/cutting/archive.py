"""`archive_user_text` removes the text that is kept longest, once it crowds out everything else.

That is what the user typed or pasted after the task, later system messages, and instructions that a
tool happened to read. The request still holds it, so recall can bring the user's part back.
"""

import re
from collections import deque
from collections.abc import Callable

from budget.cutting.cuts import RECENT_TURNS
from budget.cutting.plan import Plan
from budget.cutting.spans import KEPT, LONG_TOKENS, Kind, Span

_KEPT_SHARE = 0.5
_RECENT_SHARE = 0.25
_GROWTH_SHARE = 0.1
_OVERSIZE_SHARE = 0.9
_MAX_STANDING_TOKENS = 3 * LONG_TOKENS
_BRIEF_TOKENS = 64
_STANDING = re.compile(
    r"(?:^|[.!?:;,>*\n-]|\b(?:please|and|but|also|you|you should|you to)) *"
    r"(?:always|never|must|do not|don['’]t(?! (?:know|worry|get|you))|avoid|make sure|remember"
    r"|under no|only (?:use|answer|reply|write))\b"
    r"|from now on|going forward|for the rest of|in (?:all|every) (?:future|your|answer|repl)"
    r"|必须|不要|不得|不准|禁止|永远|始终|务必|一律|以后都|从现在|记住"
)
_NUMBERS = re.compile(r"\d+")


class Archive:
    """An archive holds a plan's kept text in queues, oldest first."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._next_turn = 0
        self._long: deque[Span] = deque()
        self._repeated: deque[Span] = deque()
        self._pasted: deque[Span] = deque()
        self._all: deque[Span] = deque()
        self._standing: deque[Span] = deque()
        self._brief_standing: deque[Span] = deque()
        self._long_instructions: list[Span] = []
        self._latest_copies: dict[str, Span] = {}

    def make_room(self, plan: Plan, limit_tokens: int) -> None:
        """Cuts kept text to half of the room, if it leaves too little for the latest turns."""
        self._catch_up()
        room = limit_tokens - plan.pinned_tokens - plan.passed_over_tokens()
        question = self._unread_tokens()
        # A question that cannot fit will be shrunk or refused. It must not take all else with it.
        left = room - question if question < room * _OVERSIZE_SHARE else room // 2
        fixed = plan.pinned_tokens + question
        newest = plan.cost(span for span in plan.newest if span.kind not in KEPT)
        recent = plan.cost(s for s in plan.last_turns(RECENT_TURNS) if s.kind is Kind.REPLY)
        needed = newest + min(recent, left * _RECENT_SHARE) + left * _GROWTH_SHARE
        target_tokens = fixed + left * _KEPT_SHARE
        most_tokens = max(target_tokens, fixed + left - needed)
        if plan.kept_tokens + plan.folds.record_tokens > most_tokens:
            # What could not stay even alone goes first, and so takes nothing else with it.
            self._clear_instructions_over(max(most_tokens - fixed, room * _KEPT_SHARE))
            self._archive(
                lambda: plan.kept_tokens + plan.folds.record_tokens, most_tokens, target_tokens
            )

    def make_fit(self, plan: Plan, target_tokens: int) -> None:
        """Removes just enough kept text to reach the target, or none if all is not enough."""
        self._catch_up()
        if plan.tokens <= target_tokens:
            return
        spare = plan.kept_tokens - plan.pinned_tokens - self._unread_tokens()
        if plan.tokens - target_tokens <= spare + plan.passed_over_tokens():
            self._archive(lambda: plan.tokens, target_tokens, target_tokens)

    def _unread_tokens(self) -> int:
        """Returns what cannot be archived yet: the question, and the newest turn's kept text."""
        plan = self._plan
        spans = {*plan.question, *(span for span in plan.newest if span.kind in KEPT)}
        return plan.cost(span for span in spans if not span.pinned)

    def _clear_instructions_over(self, tokens: float) -> None:
        plan = self._plan
        self._long_instructions = [s for s in self._long_instructions if s not in plan.cleared]
        for span in self._long_instructions:
            if plan.size(span) > tokens:
                plan.clear(span)

    def _archive(self, tokens: Callable[[], int], most: float, target: float) -> None:
        """Goes through the queues in order, and starts on the next only while over `most`."""
        plan = self._plan
        question, recent_turn = set(plan.question), plan.turn - RECENT_TURNS
        for queue, last_turn in (
            (self._long, recent_turn),
            (self._repeated, plan.turn),
            (self._long, plan.turn),
            (self._pasted, plan.turn),
            (self._all, plan.turn),
            (self._standing, plan.turn),
            (self._brief_standing, plan.turn),
        ):
            if tokens() <= most:
                break
            asked = []
            is_by_age = any(queue is q for q in (self._all, self._standing, self._brief_standing))
            while queue and queue[0].turn <= last_turn and tokens() > target:
                if (span := queue.popleft()) in question:
                    asked.append(span)
                elif span in plan.cleared:
                    continue
                elif queue is self._all and _is_standing(span):
                    is_brief = span.tokens <= _BRIEF_TOKENS
                    (self._brief_standing if is_brief else self._standing).append(span)
                elif queue is not self._long or not _is_standing(span):
                    self._remove(span, with_earlier_turns=is_by_age)
            queue.extendleft(reversed(asked))
        plan.fold_passed_over()

    def _remove(self, span: Span, *, with_earlier_turns: bool) -> None:
        plan = self._plan
        plan.clear(span)
        if with_earlier_turns and "compress_history" in plan.limits.order:
            while plan.first_unfolded_turn <= span.turn:
                plan.fold_oldest()

    def _catch_up(self) -> None:
        """Queues the turns before the newest."""
        plan = self._plan
        for turn in plan.conversation.turns[self._next_turn : plan.turn]:
            for span in turn.spans:
                if span.kind in KEPT and not span.pinned:
                    self._all.append(span)
                    if span.tokens >= LONG_TOKENS:
                        instructs = span.kind in _INSTRUCTING
                        (self._long_instructions if instructs else self._long).append(span)
                    elif span.kind is Kind.PASTED and plan.is_worth_clearing(span):
                        self._pasted.append(span)
                    if earlier := self._earlier_copy(span):
                        self._queue_copy(earlier)
        self._next_turn = plan.turn

    def _queue_copy(self, span: Span) -> None:
        """A long reminder goes at the first step after its next copy, crowded or not."""
        if span.kind is not Kind.SYSTEM or span.tokens < LONG_TOKENS:
            self._repeated.append(span)
        elif span not in self._plan.cleared:
            self._plan.clear(span)

    def _earlier_copy(self, span: Span) -> Span | None:
        """A client's reminders differ in their numbers. In the user's words, numbers matter."""
        text = span.text.strip()
        if span.kind is Kind.SYSTEM or (text.startswith("<") and not _is_standing(span)):
            text = _NUMBERS.sub("", text)
        earlier, self._latest_copies[text] = self._latest_copies.get(text), span
        return earlier


_INSTRUCTING = (Kind.SYSTEM, Kind.INSTRUCTIONS)


def _is_standing(span: Span) -> bool:
    """Returns whether a span holds an instruction that is meant for all later turns."""
    if span.kind in _INSTRUCTING:
        return True
    return span.tokens <= _MAX_STANDING_TOKENS and bool(_STANDING.search(span.text.lower()))
