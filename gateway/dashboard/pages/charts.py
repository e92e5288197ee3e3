"""Turns series into what the templates draw. A chart is 100 by 100, and the page stretches it."""

from dataclasses import dataclass
from math import inf

from gateway.diagnostics.timeline import Series

_WIDEST_GAP = 10  # a line breaks where nothing happened for longer


@dataclass(frozen=True, slots=True)
class Line:
    label: str
    colour: int
    path: str


def lines(series: dict[str, Series | None], spans: dict[str, float] | None = None) -> list[Line]:
    """A label keeps its colour, whichever others have no data. `spans` are shares of the width."""
    return [
        Line(label, colour, path)
        for colour, (label, values) in enumerate(series.items())
        if values and (path := _path(values, (spans or {}).get(label, 1)))
    ]


def _path(values: Series, span: float) -> str:
    """Each stroke starts with a level piece as wide as a point, so that a lone one shows."""
    step, path, last = 100 * span / len(values), [], -inf
    for number, value in enumerate(values):
        if value is not None:
            left, y = number * step, 100 - 100 * min(value, 1)
            if left - last > _WIDEST_GAP:
                path.append(f"M{left:.1f},{y:.1f}")
            last = left + step
            path.append(f"L{last:.1f},{y:.1f}")
    return "".join(path)
