"""This module turns series into SVG paths on a 100 by 100 grid, which the page stretches."""

from dataclasses import dataclass
from math import inf

from gateway.diagnostics.timeline import Series

_WIDEST_GAP = 10  # a line breaks where nothing happened for longer


@dataclass(frozen=True, slots=True)
class Line:
    """This is one series of a chart, as an SVG path."""

    label: str
    colour: int
    path: str


def lines(series: dict[str, Series | None], spans: dict[str, float] | None = None) -> list[Line]:
    """Draws each series that has data, in a fixed colour. `spans` are shares of the width."""
    return [
        Line(label, colour, path)
        for colour, (label, values) in enumerate(series.items())
        if values and (path := _path(values, (spans or {}).get(label, 1)))
    ]


def _path(values: Series, span: float) -> str:
    """Builds a path. Each stroke starts level for one point's width, so that a lone point shows."""
    step, path, last = 100 * span / len(values), [], -inf
    for number, value in enumerate(values):
        if value is not None:
            left, y = number * step, 100 - 100 * min(value, 1)
            if left - last > _WIDEST_GAP:
                path.append(f"M{left:.1f},{y:.1f}")
            last = left + step
            path.append(f"L{last:.1f},{y:.1f}")
    return "".join(path)
