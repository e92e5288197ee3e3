"""This module keeps ratios over time, such as the hit rate, for plots."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, inf

HIT_RATE, WORKERS_MEAN, WORKERS_BUSIEST = "hit_rate", "workers_mean", "workers_busiest"
Series = list[float | None]


@dataclass(frozen=True, slots=True)
class Plot:
    """A plot is a set of named series that cover the same `seconds`."""

    seconds: float
    series: dict[str, Series]
    """Each has the same number of points. None stands where nothing happened."""


class Timeline:
    """A timeline sums each ratio's numerator and denominator in time buckets of equal length."""

    def __init__(self, bucket_seconds: float, max_buckets: float = inf) -> None:
        self._bucket_seconds, self._max_buckets = bucket_seconds, max_buckets
        self._buckets: dict[int, dict[str, list[float]]] = {}

    def add(self, now: float, ratios: Iterable[tuple[str, float, float]]) -> None:
        """Adds ratios, each given as a name, a numerator and a denominator."""
        bucket = self._buckets.setdefault(int(now // self._bucket_seconds), {})
        for name, part, whole in ratios:
            if (sums := bucket.get(name)) is None:
                sums = bucket[name] = [0.0, 0.0]
            sums[0] += part
            sums[1] += whole
        if len(self._buckets) > self._max_buckets:
            del self._buckets[next(iter(self._buckets))]

    def plot(self, max_points: int) -> Plot:
        """Returns all buckets as a plot, merging neighbours to get about `max_points`."""
        first, last = min(self._buckets, default=0), max(self._buckets, default=0)
        merged = ceil((last - first + 1) / max_points)
        # Points align to multiples of `merged`, so that they do not change as the plot scrolls.
        first, points = first // merged, last // merged - first // merged + 1
        sums: dict[str, list[list[float]]] = {}
        for number, bucket in self._buckets.items():
            for name, (part, whole) in bucket.items():
                if name not in sums:
                    sums[name] = [[0.0, 0.0] for _ in range(points)]
                point = sums[name][number // merged - first]
                point[0] += part
                point[1] += whole
        series = {
            name: [part / whole if whole else None for part, whole in pairs]
            for name, pairs in sums.items()
        }
        return Plot(points * merged * self._bucket_seconds, series)
