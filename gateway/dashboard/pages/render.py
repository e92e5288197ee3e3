"""Pages escape every value, and forbid outside resources."""

from base64 import b64encode
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from importlib.resources import files
from math import inf
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from budget import Pool
from gateway.base.printing import printable
from gateway.dashboard.pages import explanations
from gateway.dashboard.window import ending
from gateway.diagnostics import wording
from gateway.diagnostics.timeline import HIT_RATE, WORKERS_BUSIEST, WORKERS_MEAN, Plot, Series

_WIDEST_GAP = 10  # a line breaks where nothing happened for longer


@dataclass(frozen=True, slots=True)
class Curve:
    label: str
    colour: int
    path: str


def lines(series: dict[str, Series | None], spans: dict[str, float] | None = None) -> list[Curve]:
    """Draw each series that has data, in a fixed colour. `spans` are shares of the width."""
    return [
        Curve(label, colour, path)
        for colour, (label, values) in enumerate(series.items())
        if values and (path := _path(values, (spans or {}).get(label, 1)))
    ]


def _path(values: Series, span: float) -> str:
    """Build an SVG path on a 100 by 100 grid. Strokes start level, so that a lone point shows."""
    step, path, last = 100 * span / len(values), [], -inf
    for number, value in enumerate(values):
        if value is not None:
            left, y = number * step, 100 - 100 * min(value, 1)
            if left - last > _WIDEST_GAP:
                path.append(f"M{left:.1f},{y:.1f}")
            last = left + step
            path.append(f"L{last:.1f},{y:.1f}")
    return "".join(path)


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def charts(plot: Plot) -> dict[str, Any]:
    series = plot.series
    workers = {"Mean": series.get(WORKERS_MEAN), "Busiest": series.get(WORKERS_BUSIEST)}
    pools = {pool.value: series.get(pool) for pool in Pool}
    return {
        "seconds": plot.seconds,
        "hit_rate": lines({"Share of prompt tokens": series.get(HIT_RATE)}),
        "pools": lines({name: data if any(data or ()) else None for name, data in pools.items()}),
        "workers": lines(workers),
    }


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    folder = files(__package__) / "templates"
    names = "style.css", "status.css", "status.js"
    style, status_style, script = ((folder / name).read_text("utf-8") for name in names)
    policy = (
        "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; "
        f"form-action 'none'; style-src {_csp_hash(style)} {_csp_hash(status_style)}; "
        f"script-src {_csp_hash(script)}"
    )
    environment.globals |= {
        "style": Markup(style),
        "status_style": Markup(status_style),
        "script": Markup(script),
        "policy": policy,
        "cause_names": wording.CAUSE_NAMES,
        "cause_colours": {cause: colour for colour, cause in enumerate(wording.CAUSE_NAMES)},
        "cause_explanations": explanations.CAUSES,
        "model_reasons": explanations.MODEL_REASONS,
        "route_reasons": explanations.ROUTE_REASONS,
        "explain_error": explanations.explain_error,
        "ending": ending,
    }
    environment.filters["lines"] = _with_line_breaks
    for function in (wording.number, wording.percent, wording.duration, wording.money):
        environment.filters[function.__name__] = function
    return environment


def _with_line_breaks(text: str) -> Markup:
    """Escape a text like any other value, but keep its line breaks."""
    return Markup("\n").join(escape(printable(line)) for line in text.splitlines())


def _csp_hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
