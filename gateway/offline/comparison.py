"""The runs of a replay stand side by side, in the terminal and in the HTML report."""

from collections.abc import Callable, Sequence
from typing import Any

from gateway.dashboard.pages.render import charts, lines, render
from gateway.dashboard.totals import ratio
from gateway.diagnostics.timeline import HIT_RATE
from gateway.diagnostics.wording import CAUSE_NAMES, NOTHING, duration, number, percent
from gateway.offline.replay import Run

Rows = dict[str, list[str]]


def groups(runs: Sequence[Run], *, causes: bool) -> dict[str, Rows]:
    def row(show: Callable[[Any], str], *path: str) -> list[str]:
        return [show(_at(run.summary, path)) for run in runs]

    def keys(field: str) -> list[str]:
        return list({key: None for run in runs for key, v in run.summary[field].items() if v})

    table = {
        "Cache": {
            "Hit rate": row(percent, "hit_rate"),
            "Prefill tokens a request": row(number, "mean_prefill_tokens"),
            "Mean time to first token": row(duration, "mean_first_token_seconds"),
        },
        "Uncached tokens": {
            name: row(number, "miss_causes", cause) for cause, name in CAUSE_NAMES.items() if causes
        },
        "Utilization": {
            "Budget": row(percent, "budget_utilization"),
            **{pool: row(percent, "pool_utilization", pool) for pool in keys("pool_utilization")},
        },
        "Requests": {
            "Refused": row(lambda refusals: number(sum(refusals.values())), "refusals"),
            "Cut": row(number, "cut_requests"),
            **{f"Cut by {step}": row(number, "cuts", step, "requests") for step in keys("cuts")},
            "Names and ids kept": row(_facts, "facts"),
        },
    }
    return {title: rows for title, rows in table.items() if rows}


def report(runs: Sequence[Run], caption: str) -> str:
    seconds = max(run.plot.seconds for run in runs)
    hit_rates = lines(
        {run.name: run.plot.series.get(HIT_RATE) for run in runs},
        {run.name: run.plot.seconds / seconds for run in runs},
    )
    return render(
        "report.html",
        caption=caption,
        runs=runs,
        groups=groups(runs, causes=False),
        seconds=seconds,
        hit_rates=hit_rates,
        plots=[charts(run.plot) for run in runs],
    )


def _at(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        value = None if value is None else value.get(key)
    return value


def _facts(facts: dict[str, int]) -> str:
    share = percent(ratio(facts["kept"], facts["used"]))
    return f"{share} of {facts['used']:,}" if facts["used"] else NOTHING
