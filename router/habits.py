"""How conversations behave, learned from the traffic: whether they return, and when."""

from bisect import bisect_left
from collections import OrderedDict, deque
from dataclasses import dataclass
from math import log

_GAPS = 512
_FEWEST_GAPS = 16
_FIRST_SEAT_SECONDS = 10.0
_SEAT_QUANTILE, _SEAT_MARGIN = 0.95, 1.2
_MOST_KINDS = 256
_DECAY = 0.99


@dataclass(slots=True)
class _Tally:
    returned: float = 0.0
    ended: float = 0.0

    def add(self, returned: bool) -> None:
        self.returned = self.returned * _DECAY + returned
        self.ended = self.ended * _DECAY + (not returned)

    def share(self, prior: float) -> float:
        return (self.returned + 2 * prior) / (self.returned + self.ended + 2)


class Habits:
    """A newcomer's `kind` is its first block, which tells one application from another.

    The kind of a conversation that has already come back is None.
    """

    def __init__(self) -> None:
        self.seat_seconds = _FIRST_SEAT_SECONDS
        """Nearly all that come back at all are back by then."""
        self._recent: deque[float] = deque(maxlen=_GAPS)
        self._gaps: list[float] = []
        self._unsorted = 0
        self._reply_seconds = 0.0
        self._regulars, self._newcomers = _Tally(), _Tally()
        self._kinds: OrderedDict[int, _Tally] = OrderedDict()

    @property
    def round_seconds(self) -> float:
        """From one turn of a typical conversation to its next."""
        return self._reply_seconds + (self._gaps[len(self._gaps) // 2] if self._gaps else 0.0)

    @property
    def turns_to_come(self) -> float:
        """What a conversation that has come back can be expected to take after this one."""
        share = self.return_share(None)
        return share / (1 - share)

    def return_share(self, kind: int | None) -> float:
        if kind is None:
            return self._regulars.share(0.9)
        overall = self._newcomers.share(1.0)
        # One busy application says little about the next, so a new kind has the benefit of doubt.
        return self._kinds[kind].share(overall) if kind in self._kinds else overall

    def return_chance(self, idle_seconds: float, within_seconds: float) -> float:
        """That a conversation which has been idle so long comes back within the given time."""
        share, gaps = self.return_share(None), self._gaps
        before = share * bisect_left(gaps, idle_seconds) / (len(gaps) + 1)
        after = share * bisect_left(gaps, idle_seconds + within_seconds) / (len(gaps) + 1)
        return (after - before) / (1 - before)

    def returns_per_second(self, idle_seconds: float, within_seconds: float) -> float:
        return -log(1 - self.return_chance(idle_seconds, within_seconds)) / within_seconds

    def note_reply(self, seconds: float) -> None:
        self._reply_seconds += (1 - _DECAY) * (seconds - self._reply_seconds)

    def note_end(self, kind: int | None) -> None:
        for tally in self._tallies(kind):
            tally.add(False)

    def note_return(self, kind: int | None, gap_seconds: float, *, late: bool) -> None:
        """A `late` conversation had been noted as ended."""
        for tally in self._tallies(kind):
            tally.ended = max(0.0, tally.ended - late)
            tally.add(True)
        self._recent.append(gap_seconds)
        self._unsorted += 1
        if self._unsorted >= _FEWEST_GAPS:
            self._gaps, self._unsorted = sorted(self._recent), 0
            self.seat_seconds = _SEAT_MARGIN * self._gaps[int(_SEAT_QUANTILE * len(self._gaps))]

    def _tallies(self, kind: int | None) -> tuple[_Tally, ...]:
        if kind is None:
            return (self._regulars,)
        tally = self._kinds.setdefault(kind, _Tally())
        self._kinds.move_to_end(kind)
        if len(self._kinds) > _MOST_KINDS:
            self._kinds.popitem(last=False)
        return tally, self._newcomers
