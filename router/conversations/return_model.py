"""The return model learns from the traffic whether conversations return, and after how long."""

from bisect import bisect_left
from collections import OrderedDict, deque
from dataclasses import dataclass
from math import log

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

    def add(self, returned: bool, late: bool = False) -> None:
        self.returned = self.returned * _DECAY + returned
        self.ended = max(0.0, self.ended - late) * _DECAY + (not returned)

    def rate(self, prior: float) -> float:
        return (self.returned + 2 * prior) / (self.returned + self.ended + 2)


class _Pauses:
    """The recent pauses after one kind of reply, and how often a conversation returned at all."""

    def __init__(self) -> None:
        self.tally = _Tally()
        self.sorted: list[float] = []
        self._recent: deque[float] = deque(maxlen=_MAX_PAUSES)
        self._unsorted = 0

    @property
    def return_rate(self) -> float:
        return self.tally.rate(0.9)

    def add(self, seconds: float) -> None:
        self._recent.append(seconds)
        self._unsorted += 1
        if self._unsorted >= _SORT_EVERY:
            self.sorted, self._unsorted = sorted(self._recent), 0

    def quantile(self, share: float) -> float:
        return self.sorted[int(share * len(self.sorted))] if self.sorted else 0.0

    def return_probability(self, idle_seconds: float, within_seconds: float) -> float:
        each = self.return_rate / (len(self.sorted) + 1)
        before = each * bisect_left(self.sorted, idle_seconds)
        after = each * bisect_left(self.sorted, idle_seconds + within_seconds)
        return (after - before) / (1 - before)


class ReturnModel:
    """The return model keeps return rates, and the recent pauses between a reply and the next turn.

    New conversations have a rate for each `application` key. Those that have already returned
    share one rate, under the key None. Pauses after a tool call, which are far shorter than those
    that wait for a person, are also kept apart.
    """

    def __init__(self) -> None:
        self._reply_seconds = 0.0
        self._pauses = _Pauses()
        self._by_calls_tool = {False: _Pauses(), True: _Pauses()}
        self._new = _Tally()
        self._by_application: OrderedDict[int, _Tally] = OrderedDict()

    @property
    def turn_seconds(self) -> float:
        """Return the typical time from the start of one turn to the start of the next."""
        return self._reply_seconds + self._pauses.quantile(0.5)

    @property
    def reservation_seconds(self) -> float:
        """Return the pause by which nearly all that will return have returned."""
        if not self._pauses.sorted:
            return _FIRST_RESERVATION_SECONDS
        return _RESERVATION_MARGIN * self._pauses.quantile(_RESERVATION_QUANTILE)

    def return_rate(self, application: int | None) -> float:
        if application is None:
            return self._pauses.return_rate
        overall = self._new.rate(1.0)
        # One busy application says little about the next, so the prior is optimistic.
        tally = self._by_application.get(application)
        return tally.rate(overall) if tally else overall

    def return_probability(self, idle_seconds: float, within_seconds: float) -> float:
        """Return the probability that a conversation idle for so long returns within a time."""
        return self._pauses.return_probability(idle_seconds, within_seconds)

    def returns_per_second(self, idle_seconds: float, within_seconds: float) -> float:
        return -log(1 - self.return_probability(idle_seconds, within_seconds)) / within_seconds

    def returns_soon(self, idle_seconds: float, *, calls_tool: bool) -> float:
        """Return the probability of a return within a few typical turns, or 1 if it is unknown."""
        pauses = self._by_calls_tool[calls_tool]
        if not pauses.sorted:
            return 1.0
        return pauses.return_probability(idle_seconds, _SOON_TURNS * self.turn_seconds)

    def record_reply(self, seconds: float) -> None:
        self._reply_seconds += (1 - _DECAY) * (seconds - self._reply_seconds)

    def record_end(self, application: int | None, *, calls_tool: bool) -> None:
        for tally in self._tallies(application, calls_tool):
            tally.add(False)

    def record_return(
        self, application: int | None, pause_seconds: float, *, calls_tool: bool, late: bool
    ) -> None:
        """Record a return. A `late` conversation had already been recorded as ended."""
        for tally in self._tallies(application, calls_tool):
            tally.add(True, late)
        self._pauses.add(pause_seconds)
        self._by_calls_tool[calls_tool].add(pause_seconds)

    def _tallies(self, application: int | None, calls_tool: bool) -> tuple[_Tally, _Tally]:
        if application is None:
            return self._pauses.tally, self._by_calls_tool[calls_tool].tally
        tally = self._by_application.setdefault(application, _Tally())
        self._by_application.move_to_end(application)
        if len(self._by_application) > _MAX_APPLICATIONS:
            self._by_application.popitem(last=False)
        return tally, self._new
