"""Turns series into what the templates draw. A chart is 100 by 100, and the page stretches it."""

from dataclasses import dataclass
from itertools import groupby

from gateway.insight.timeline import Series


@dataclass(frozen=True, slots=True)
class Line:
    label: str
    colour: int
    path: str
    latest: float | None


def lines(series: dict[str, Series | None], spans: dict[str, float] | None = None) -> list[Line]:
    """A label keeps its colour, whichever others have no data. `spans` are shares of the width."""
    drawn = []
    for colour, (label, values) in enumerate(series.items()):
        known = [value for value in values or () if value is not None]
        if values and known:
            drawn.append(Line(label, colour, _path(values, (spans or {}).get(label, 1)), known[-1]))
    return drawn


def _path(values: Series, span: float) -> str:
    step, strokes = 100 * span / max(1, len(values) - 1), []
    for _, run in groupby(enumerate(values), key=lambda point: point[1] is None):
        points = [f"{x * step:.1f},{100 - 100 * min(y, 1):.1f}" for x, y in run if y is not None]
        if points:
            # The first point comes twice, so that a lone one is drawn as a dot.
            strokes.append(f"M{points[0]}L{' '.join(points)}")
    return "".join(strokes)
