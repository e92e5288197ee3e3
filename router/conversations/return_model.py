"""The return model learns from the traffic whether conversations return, and after how long."""

from bisect import bisect_left
from collections import OrderedDict, deque
from dataclasses import dataclass
from math import inf, log

_MAX_PAUSES = 512
_SORT_EVERY = 16
_FIRST_RESERVATION_SECONDS = 10.0
_RESERVATION_QUANTILE, _RESERVATION_MARGIN = 0.95, 1.2
_SOON_TURNS = 5
_MAX_APPLICATIONS = 256
_DECAY = 0.99


@dataclass(slots=True)
class _Tally:
    returned: float = 0.0
    ended: float = 0.0

    def add(self, returned: bool) -> None:
        self.returned = self.returned * _DECAY + returned
        self.ended = self.ended * _DECAY + (not returned)

    def rate(self, prior: float) -> float:
        return (self.returned + 2 * prior) / (self.returned + self.ended + 2)


class ReturnModel:
    """The return model keeps return rates, and the recent pauses between a reply and the next turn.

    New conversations have a rate for each `application` key. Those that have already returned
    share one rate, under the key None.
    """

    def __init__(self) -> None:
        self.reservation_seconds = _FIRST_RESERVATION_SECONDS
        """A reservation lasts this long, by when nearly all that will return have returned."""
        self._recent: deque[float] = deque(maxlen=_MAX_PAUSES)
        self._pauses: list[float] = []
        self._unsorted = 0
        self._reply_seconds = 0.0
        self._returning, self._new = _Tally(), _Tally()
        self._by_application: OrderedDict[int, _Tally] = OrderedDict()

    @property
    def turn_seconds(self) -> float:
        """Return the typical time from the start of one turn to the start of the next."""
        pauses = self._pauses
        return self._reply_seconds + (pauses[len(pauses) // 2] if pauses else 0.0)

    @property
    def has_even_pauses(self) -> bool:
        """Tell whether nearly all that will return do so within a few typical turns."""
        long_pause = self.reservation_seconds / _RESERVATION_MARGIN
        return not self._pauses or long_pause <= _SOON_TURNS * self.turn_seconds

    def return_rate(self, application: int | None) -> float:
        if application is None:
            return self._returning.rate(0.9)
        overall = self._new.rate(1.0)
        # One busy application says little about the next, so the prior is optimistic.
        tally = self._by_application.get(application)
        return tally.rate(overall) if tally else overall

    def return_probability(self, idle_seconds: float, within_seconds: float) -> float:
        """Return the probability that a conversation idle for so long returns within a time."""
        rate, pauses = self.return_rate(None), self._pauses
        before = rate * bisect_left(pauses, idle_seconds) / (len(pauses) + 1)
        after = rate * bisect_left(pauses, idle_seconds + within_seconds) / (len(pauses) + 1)
        return (after - before) / (1 - before)

    def returns_per_second(self, idle_seconds: float, within_seconds: float) -> float:
        return -log(1 - self.return_probability(idle_seconds, within_seconds)) / within_seconds

    def returns_soon(self, idle_seconds: float) -> float:
        """Return the probability of a return within a few typical turns, or 1 if it is unknown."""
        if not self._pauses:
            return 1.0
        return self.return_probability(idle_seconds, _SOON_TURNS * self.turn_seconds)

    def eviction_cost(self, idle_seconds: float) -> float:
        """Return the prefill that evicting one token which has been idle for so long will cause.

        Recomputing it evicts others in turn. The younger the blocks that a cache evicts, the
        further that goes, so the cost falls with age even where nearly all conversations return.
        """
        if not (turn_seconds := self.turn_seconds):
            return 0.0
        rounds = _SOON_TURNS * turn_seconds / (idle_seconds + turn_seconds)
        return rounds * self.return_probability(idle_seconds, inf)

    def record_reply(self, seconds: float) -> None:
        self._reply_seconds += (1 - _DECAY) * (seconds - self._reply_seconds)

    def record_end(self, application: int | None) -> None:
        for tally in self._tallies(application):
            tally.add(False)

    def record_return(self, application: int | None, pause_seconds: float, *, late: bool) -> None:
        """Record a return. A `late` conversation had already been recorded as ended."""
        for tally in self._tallies(application):
            tally.ended = max(0.0, tally.ended - late)
            tally.add(True)
        self._recent.append(pause_seconds)
        self._unsorted += 1
        if self._unsorted >= _SORT_EVERY:
            self._pauses, self._unsorted = sorted(self._recent), 0
            long_pause = self._pauses[int(_RESERVATION_QUANTILE * len(self._pauses))]
            self.reservation_seconds = _RESERVATION_MARGIN * long_pause

    def _tallies(self, application: int | None) -> tuple[_Tally, ...]:
        if application is None:
            return (self._returning,)
        tally = self._by_application.setdefault(application, _Tally())
        self._by_application.move_to_end(application)
        if len(self._by_application) > _MAX_APPLICATIONS:
            self._by_application.popitem(last=False)
        return tally, self._new
