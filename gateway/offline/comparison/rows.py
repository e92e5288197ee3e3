"""The table of a comparison: the settings that differ, then each figure beside the first run's."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gateway.diagnostics.wording import CAUSE_NAMES, duration, number, percent
from gateway.offline.preparation import lost_names, refused
from gateway.offline.replay import Run

Judgement = Literal["better", "worse", ""]
Summary = dict[str, Any]

_SAME = 0.01
"""Costs that are within this share of each other differ by chance."""
_MAX_SETTING_CHARS = 120
_NOT_REPLAYED = ("context_budget.summaries", "context_budget.trim_on_miss", "prices", "split")


@dataclass(frozen=True, slots=True)
class Cell:
    figure: str
    difference: str = ""
    judgement: Judgement = ""

    @property
    def note(self) -> str:
        return f"{self.difference}, {self.judgement} than A" if self.judgement else self.difference


@dataclass(frozen=True, slots=True)
class Figure:
    label: str
    read: Callable[[Summary], float | None]
    show: Callable[[float | None], str] = number
    better: Literal["lower", "higher", ""] = ""
    of_served: bool = True
    """It covers only the served requests, so a config that refuses the hard ones flatters it."""

    def cell(self, summary: Summary, first: Summary) -> Cell:
        value, base = self.read(summary), self.read(first)
        if summary is first or not self.better or value is None or base is None:
            return Cell(self.show(value))
        if self.of_served and refused(summary) != refused(first):
            return Cell(self.show(value), "not comparable")
        if abs(value - base) <= (_SAME * base if self.of_served else 0):
            return Cell(self.show(value), "same")
        change = abs(value - base)
        size = f"{100 * change:.1f} points" if self.show is percent else self.show(change)
        is_better = (value < base) == (self.better == "lower")
        difference = f"{'-' if value < base else '+'}{size}"
        return Cell(self.show(value), difference, "better" if is_better else "worse")


def _at(*path: str, default: int | None = None) -> Callable[[Summary], float | None]:
    def read(value: Any) -> Any:
        for key in path:
            value = None if value is None else value.get(key)
        return default if value is None else value

    return read


PREFILL = Figure("Prefill tokens a request", _at("mean_prefill_tokens"), better="lower")
FIRST_TOKEN = Figure("Mean time to first token", _at("mean_first_token_seconds"), duration, "lower")


def groups(runs: Sequence[Run], *, causes: bool) -> dict[str, list[tuple[Figure, list[Cell]]]]:
    summaries = [run.summary for run in runs]
    first = summaries[0]

    def keys(field: str) -> list[str]:
        return list({key: None for summary in summaries for key, v in summary[field].items() if v})

    requests, names = number(first["requests"]), number(first["facts"]["used"])
    edits = first["edits"]["made"]
    seen = Figure(
        f"Edits seen, of {edits:,}", _at("edits", "seen"), number, "higher", of_served=False
    )
    figures = {
        "Losses": [
            Figure(f"Requests refused, of {requests}", refused, number, "lower", of_served=False),
            Figure(f"Names and ids lost, of {names}", lost_names, number, "lower", of_served=False),
            *([seen] if edits else []),
        ],
        "Cost of the requests served": [
            PREFILL,
            FIRST_TOKEN,
            Figure("Hit rate", _at("hit_rate"), percent, "higher"),
        ],
        "Uncached tokens": [
            Figure(name, _at("miss_causes", cause)) for cause, name in CAUSE_NAMES.items() if causes
        ],
        "Requests cut": [
            Figure("In all", _at("cut_requests")),
            *(Figure(f"By {cut}", _at("cuts", cut, "requests", default=0)) for cut in keys("cuts")),
        ],
        "Utilization": [
            Figure("Budget", _at("budget_utilization"), percent),
            *(Figure(p, _at("pool_utilization", p), percent) for p in keys("pool_utilization")),
        ],
    }
    return {
        title: [(figure, [figure.cell(each, first) for each in summaries]) for figure in group]
        for title, group in figures.items()
        if group
    }


def changed_settings(runs: Sequence[Run]) -> list[list[str]]:
    """Say how each run's config differs from the first's."""
    base, *others = (dict(_flat(run.setup.config.model_dump(mode="json"))) for run in runs)
    return [[], *([*_changes(base, other)] or ["The same settings as A"] for other in others)]


def _changes(base: dict[str, Any], other: dict[str, Any]) -> Iterator[str]:
    for key in base | other:
        if base.get(key) != other.get(key):
            ignored = ", which a replay ignores" if key.startswith(_NOT_REPLAYED) else ""
            yield f"{key}: {_setting(other.get(key))} (A has {_setting(base.get(key))}){ignored}"


def _flat(settings: dict[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{path}{key}.")
        else:
            yield f"{path}{key}", value


def _setting(value: Any) -> str:
    if value is None or value == []:
        return "none"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_SETTING_CHARS else f"{text[:_MAX_SETTING_CHARS]}…"
