"""This module renders the HTML pages. It escapes every value, and forbids outside resources."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from budget import Pool
from gateway.base.printing import printable
from gateway.dashboard.pages.charts import lines
from gateway.diagnostics import wording
from gateway.diagnostics.timeline import HIT_RATE, WORKERS_BUSIEST, WORKERS_MEAN, Plot


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def charts(plot: Plot) -> dict[str, Any]:
    series = plot.series
    workers = {"Mean": series.get(WORKERS_MEAN), "Busiest": series.get(WORKERS_BUSIEST)}
    pools = {pool.value: series.get(pool) for pool in Pool}
    return {
        "seconds": plot.seconds,
        "hit_rate": lines({"Share of prompt tokens": series.get(HIT_RATE)}),
        "pools": lines(
            {name: values if any(values or ()) else None for name, values in pools.items()}
        ),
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
    style, script = ((folder / name).read_text("utf-8") for name in ("style.css", "status.js"))
    policy = (
        "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; "
        f"form-action 'none'; style-src {_csp_hash(style)}; script-src {_csp_hash(script)}"
    )
    environment.globals |= {
        "style": Markup(style),
        "script": Markup(script),
        "policy": policy,
        "cause_names": wording.CAUSE_NAMES,
    }
    for function in (wording.number, wording.percent, wording.duration):
        environment.filters[function.__name__] = function
    return environment


def _csp_hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
