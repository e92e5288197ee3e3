"""The cutter goes through a conversation and makes the cut that each earlier request had.

The cut after a turn depends on nothing that follows it. So a request that adds a turn and crosses
no limit gets the same edits as the one before, on any replica.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from budget.cutting import limits
from budget.cutting.cuts import make_cut
from budget.cutting.holds import Holds
from budget.cutting.limits import Limit, Step
from budget.cutting.rank import Loss, Ranking, unread_text
from budget.cutting.recall_rooms import RecallRooms
from budget.cutting.returns import Returns
from budget.cutting.settings import CutSettings
from budget.cutting.state import CutState
from budget.cutting.subjects import Subjects
from budget.cutting.summary_schedule import is_summary_due
from budget.cutting.task import Task
from budget.pools import Pool
from budget.spans import Conversation, Kind, Span
from budget.texts import Texts


class Cutter:
    def __init__(
        self,
        conversation: Conversation,
        settings: CutSettings,
        texts: Texts,
        passage_share: float | None = None,
    ) -> None:
        """With a `passage_share`, at least that share of the room stays free for passages."""
        self.state = state = CutState(conversation, settings, texts)
        self.recall = RecallRooms(state)
        self.saved: Counter[str] = Counter()
        """The estimated savings, by the name of the cut."""
        self.summary_turns: list[int] = []
        """A summary is wanted up to each of these turns."""
        self.is_resumable = True
        """It is false if a later request would have its turns cut otherwise."""
        self._settings, self._params = settings, settings.params
        self._subjects, self._holds = Subjects(texts), Holds(state)
        self._ranking = Ranking(state, self._subjects, self._holds)
        self._returns = Returns(state, self._subjects)
        self._passage_share = passage_share
        self._reserves_room = passage_share is not None or settings.expects_passages
        self._task = Task(state)
        self._has_archived = False
        self._next_try_turn = 0

    @property
    def tokens(self) -> int:
        return self.state.tokens + self.recall.tokens

    def add_turn(self, spans: Sequence[Span]) -> None:
        """Adds the next turn, which has these spans, and takes a step if that crosses a limit."""
        state, settings = self.state, self._settings
        self._advance(spans)
        most_tokens = settings.tokens - self._passage_tokens()
        is_over = self.tokens + self._returns.owed_tokens() > most_tokens
        if is_over and self._is_hopeless():
            if state.turn + 1 < len(state.conversation.turns):
                return  # its request was refused, so nothing was cut for it
            self.is_resumable = False
        options_apply = is_over or (self.options_apply() and not self._is_rate_limited())
        trigger_tokens = self._trigger_tokens() if options_apply else most_tokens
        if is_over or (options_apply and settings.has_optional_limits):
            self._step(self._new_step(trigger_tokens), is_over)
        if state.turn == settings.deep_turn > 0:
            self._cut_deep()
        if state.step_turns:
            self._returns.bring_back(self._trigger_tokens() - self.tokens)
        last_due_turn = self.summary_turns[-1] if self.summary_turns else 0
        if settings.summary_turns and is_summary_due(state, last_due_turn, trigger_tokens):
            self.summary_turns.append(state.turn)

    def resume(self, conversation: Conversation) -> None:
        """Adds the turns that a later request of the same conversation brings."""
        self.state.follow(conversation)
        for turn in conversation.turns[self.state.turn + 1 :]:
            self.add_turn(turn.spans)

    def options_apply(self) -> bool:
        """Returns whether quotas, the trigger and summaries apply yet."""
        return self.state.turn >= self._settings.exempt_turns or bool(self.state.step_turns)

    def note_saving(self, name: str, tokens: int) -> None:
        self.saved[name] += tokens

    def _enforce(self, step: Step, given: Iterable[Limit]) -> None:
        """Makes the lowest-ranked cuts in each limit's scope, until the limit meets its target."""
        state = self.state
        for limit in given:
            if limit.used() <= limit.trigger_tokens:
                continue
            for candidate in self._ranking.candidates(limit.losses):
                if (excess := limit.used() - int(limit.target_tokens)) <= 0:
                    break
                if candidate.turn > limit.last_turn:
                    continue
                before, changes = state.tokens, state.changes
                name = make_cut(state, candidate, excess)
                if state.changes > changes:
                    self._begin(step)
                    self._has_archived |= (
                        name == "archive_user_text" and candidate.loss > Loss.OLD_TURN
                    )
                if state.changes > changes or state.tokens != before:
                    self.note_saving(name, before - state.tokens)

    def _step(self, step: Step, is_over: bool) -> None:
        state, settings = self.state, self._settings
        if is_over:
            self._begin(step)
            self._enforce(step, limits.user_text(step, settings.tokens - self._passage_tokens()))
            step = self._new_step(self._trigger_tokens())
        self._enforce(step, limits.summary(state))
        if not settings.borrow:
            self._enforce(step, limits.quotas(state, is_urgent=is_over))
        may_try = state.last_step_turn == state.turn or state.turn >= self._next_try_turn
        if is_over or (may_try and self.tokens > step.trigger_tokens):
            self._enforce(step, limits.total(step))
            self._enforce(step, limits.budget(step))
            if state.tokens > step.trigger_tokens:
                self._next_try_turn = state.turn + self._params.cooldown_turns
        if state.step_turns[-1:] == [state.turn]:
            self.recall.renew(step.trigger_tokens)

    def _cut_deep(self) -> None:
        """Takes a step to a part of the history, as if the budget were that much smaller."""
        state, params = self.state, self._params
        held_tokens = self._holds.tokens()
        target = max(0, (state.tokens - state.lasting_tokens) * params.deep_share - held_tokens)
        step = self._new_step(state.lasting_tokens + held_tokens + int(target / params.fill_share))
        self._begin(step)
        self._enforce(step, limits.total(step))
        self.recall.renew(step.trigger_tokens)

    def _new_step(self, trigger_tokens: int) -> Step:
        added_tokens = self.recall.wanted_tokens(trigger_tokens) + self._returns.owed_tokens()
        return Step(
            self.state, self._holds, trigger_tokens, added_tokens, lambda: self._has_archived
        )

    def _begin(self, step: Step) -> None:
        settings, params = self._settings, self._params
        room = max(0, step.trigger_tokens - self.state.lasting_tokens)
        most = [room * params.record_share, params.max_record_tokens]
        for pool in () if settings.borrow else (Pool.TOOL_RESULTS, Pool.HISTORY):
            if pool in settings.quotas:
                most.append(settings.quotas[pool] * params.record_quota_share)
        self.state.begin_step(int(min(most)))

    def _advance(self, spans: Sequence[Span]) -> None:
        state = self.state
        turn = state.advance(spans)
        self._subjects.add_turn(spans)
        self._holds.add_turn(turn)
        if self._settings.archives:
            self._task.add_turn(turn.question)
        if turn.question:
            self.recall.open()
        if self._reserves_room and state.turn and self._passage_share is None:
            # A conversation that keeps its passages pays for them as they come.
            self._reserves_room = all(span.kind is not Kind.PASSAGE for span in spans)

    def _is_hopeless(self) -> bool:
        """Returns whether this turn's request could never fit."""
        state = self.state
        typed = (s for s in unread_text(state) if s.kind is Kind.USER_TEXT and not s.may_be_output)
        tokens = state.pinned_tokens + state.cost(s for s in typed if s.turn == state.turn)
        return tokens > self._settings.tokens * self._params.hopeless_ratio

    def _is_rate_limited(self) -> bool:
        params, steps = self._params, self.state.step_turns
        if len(steps) < params.max_steps:
            return False
        return self.state.turn - steps[-params.max_steps] < params.step_window_turns

    def _trigger_tokens(self) -> int:
        settings, lasting, reserved = (
            self._settings,
            self.state.lasting_tokens,
            self._passage_tokens(),
        )
        # Lasting text must not use up all the room under a low trigger.
        room = max(0, settings.tokens - lasting) - reserved
        least = lasting + int(room * settings.trigger_share / 2)
        asked = int(settings.tokens * settings.trigger_share) - reserved
        return min(settings.tokens - reserved, max(asked, least))

    def _passage_tokens(self) -> int:
        """Returns the room that is held for passages that last one request."""
        if not self._reserves_room:
            return 0
        settings, params = self._settings, self._params
        room = max(0, settings.tokens - self.state.lasting_tokens)
        quota = settings.quotas.get(Pool.RETRIEVAL)
        if settings.order[:1] == ("shrink_retrieval",):
            tokens = min(int(room * params.passage_share), quota or room)
        else:
            tokens = min(quota, room // 2) if quota else int(room * params.tier_newest_share)
        return max(tokens, int(room * (self._passage_share or 0)))
