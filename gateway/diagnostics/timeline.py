"""A timeline keeps ratios over time, such as the hit rate, for plots."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, inf

HIT_RATE, WORKERS_MEAN, WORKERS_BUSIEST = "hit_rate", "workers_mean", "workers_busiest"
Series = list[float | None]
Buckets = dict[int, dict[str, list[float]]]


@dataclass(frozen=True, slots=True)
class Plot:
    seconds: float
    series: dict[str, Series]
    """Each has the same number of points. None stands where nothing happened."""


class Timeline:
    """A timeline sums each ratio's numerator and denominator in time buckets of equal length."""

    def __init__(self, bucket_seconds: float, max_buckets: float = inf) -> None:
        self._bucket_seconds, self._max_buckets = bucket_seconds, max_buckets
        self._buckets: Buckets = {}

    def add(self, now: float, ratios: Iterable[tuple[str, float, float]]) -> None:
        """Add ratios, each given as a name, a numerator and a denominator."""
        bucket = self._buckets.setdefault(int(now // self._bucket_seconds), {})
        for name, part, whole in ratios:
            sums = bucket.setdefault(name, [0.0, 0.0])
            sums[0] += part
            sums[1] += whole
        if len(self._buckets) > self._max_buckets:
            del self._buckets[next(iter(self._buckets))]

    def export(self, now: float) -> Buckets:
        """Return the buckets by their age, since replicas have no clock in common."""
        newest = int(now // self._bucket_seconds)
        return {newest - number: bucket for number, bucket in self._buckets.items()}

    def joined(self, others: Sequence[Buckets], now: float) -> "Timeline":
        """Return the sum of this timeline and other replicas' exports."""
        if not others:
            return self
        whole = Timeline(self._bucket_seconds)
        for export in (self.export(now), *others):
            for age, bucket in export.items():
                ratios = ((name, sums[0], sums[1]) for name, sums in bucket.items())
                whole.add(now - age * self._bucket_seconds, ratios)
        return whole

    def plot(self, max_points: int) -> Plot:
        """Return all buckets as a plot, merging neighbours to get about `max_points`."""
        first, last = min(self._buckets, default=0), max(self._buckets, default=0)
        merged = ceil((last - first + 1) / max_points)
        # Points align to multiples of `merged`, so that they do not change as the plot scrolls.
        first, points = first // merged, last // merged - first // merged + 1
        parts: dict[str, list[float]] = defaultdict(lambda: [0.0] * points)
        wholes: dict[str, list[float]] = defaultdict(lambda: [0.0] * points)
        for number, bucket in self._buckets.items():
            for name, (part, whole) in bucket.items():
                parts[name][number // merged - first] += part
                wholes[name][number // merged - first] += whole
        series = {
            name: [p / w if w else None for p, w in zip(parts[name], wholes[name], strict=True)]
            for name in parts
        }
        return Plot(points * merged * self._bucket_seconds, series)
