"""A plan is printed in the terminal, or written as a page with a plot."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from math import ceil, floor, log10
from string import ascii_uppercase
from typing import Any

from rich.console import Console
from rich.padding import Padding

from gateway.dashboard.pages.render import render
from gateway.diagnostics.wording import duration, number, percent
from gateway.offline.plan.planner import Option, Plan
from gateway.offline.preparation import lost_names, refused, unseen_edits
from gateway.offline.terminal import print_whole, table, text

_MAX_X_TICKS = 8
PASTE = "In place of context_budget in the config file:"


@dataclass(frozen=True)
class Entry:
    letter: str
    option: Option
    is_worse: bool
    text: str


def show(console: Console, plan: Plan, caption: str) -> None:
    entries = _entries(plan)
    console.print(text(_answer(plan), "bold"), text(caption), "", sep="\n")
    figures = table("Simulated", *(entry.letter for entry in entries))
    for label, cells in _rows(plan).items():
        figures.add_row(text(label), *map(text, cells))
    print_whole(console, figures)
    for entry in entries:
        mark = text("WORSE" if entry.is_worse else "", "bold red")
        console.print()
        console.print(text(f"{entry.letter}  {entry.option.name}", "bold"), mark)
        console.print(Padding(text(entry.text), (0, 0, 0, 3), expand=False))
        if entry.option.yaml:
            for line in f"# {PASTE}\n{entry.option.yaml}".splitlines():
                console.print(text(line, "cyan"), soft_wrap=True)


def report(plan: Plan, caption: str) -> str:
    return render(
        "plan.html",
        answer=_answer(plan),
        caption=caption,
        entries=_entries(plan),
        rows=_rows(plan),
        target=plan.target,
        plot=_plot(plan),
        paste=PASTE,
    )


def as_json(plan: Plan) -> dict[str, Any]:
    budgets = [
        {
            "name": option.name,
            "yaml": option.yaml,
            "workers": option.workers,
            **option.summary,
            "trials": list(map(asdict, option.trials)),
        }
        for option in plan.options
    ]
    return {"load": asdict(plan.load), "target": asdict(plan.target), "budgets": budgets}


def _answer(plan: Plan) -> str:
    present, target = plan.options[0], plan.target
    goal = f"a {target.figure} of {duration(target.seconds)} at {plan.load}"
    if present.workers is None:
        return f"Under the present budget, up to {_workers(_most(present))} cannot give {goal}."
    answer = f"Under the present budget, {goal} takes {_workers(present.workers)}"
    if refusals := refused(present.summary):
        return f"{answer}, with {refusals:,} of {present.summary['requests']:,} requests refused."
    return f"{answer}."


def _rows(plan: Plan) -> dict[str, list[str]]:
    present = plan.options[0].summary
    requests, names = number(present["requests"]), number(present["facts"]["used"])
    edits = present["edits"]["made"]
    edits_seen = {f"Edits seen, of {edits:,}": lambda o: number(o.summary["edits"]["seen"])}
    rows: dict[str, Callable[[Option], str]] = {
        "Workers needed": lambda o: number(o.workers) if o.workers else "out of reach",
        f"Requests refused, of {requests}": lambda o: number(refused(o.summary)),
        f"Names and ids lost, of {names}": lambda o: number(lost_names(o.summary)),
        **(edits_seen if edits else {}),
        "Requests cut": lambda o: percent(o.summary["cut_requests"] / o.summary["requests"]),
        plan.target.figure: lambda o: duration(o.trial.first_token_seconds),
        "Mean time to first token": lambda o: duration(o.trial.mean_first_token_seconds),
        "Prefill tokens a request": lambda o: number(o.trial.mean_prefill_tokens),
        "Hit rate": lambda o: percent(o.trial.hit_rate),
        "Requests a second": lambda o: f"{o.trial.requests_per_second or 0:,.2f}",
    }
    return {label: list(map(cell, plan.options)) for label, cell in rows.items()}


def _entries(plan: Plan) -> list[Entry]:
    present = plan.options[0]
    fewest_refused = min(refused(option.summary) for option in plan.options)
    return [
        Entry(
            letter,
            option,
            refused(option.summary) > fewest_refused,
            f"{_needs(option, present)} {_gives_up(option)}",
        )
        for letter, option in zip(ascii_uppercase, plan.options, strict=False)
    ]


def _needs(option: Option, present: Option) -> str:
    if option.workers is None:
        best = option.trial
        return (
            f"It misses the target with up to {_workers(_most(option))}. Its figures are for the "
            f"quickest trial, with {best.workers:,}."
        )
    needs = f"It needs {_workers(option.workers)}"
    if option is present or present.workers is None:
        return f"{needs}."
    if not (saved := present.workers - option.workers):
        return f"{needs}, as A does."
    return f"{needs}, {abs(saved):,} {'fewer' if saved > 0 else 'more'} than A."


def _gives_up(option: Option) -> str:
    summary = option.summary
    requests, names = summary["requests"], summary["facts"]["used"]
    losses = [
        f"{verb} {amount:,} of {whole:,} {what}"
        for verb, amount, whole, what in (
            ("refuses", refused(summary), requests, "requests"),
            ("cuts", summary["cut_requests"], requests, "requests"),
            ("loses", lost_names(summary), names, "names and ids that replies used"),
            ("loses the text for", unseen_edits(summary), summary["edits"]["made"], "edits"),
        )
        if amount
    ]
    return f"It {', and '.join(losses)}." if losses else "It serves every request whole."


def _workers(count: int) -> str:
    return f"{count:,} worker{'' if count == 1 else 's'}"


def _most(option: Option) -> int:
    return option.trials[-1].workers


def _plot(plan: Plan) -> dict[str, Any]:
    """Place everything in percent of the plot. Time has a log scale, since overload is steep."""
    trials = [trial for option in plan.options for trial in option.trials]
    left = min(trial.workers for trial in trials) - 0.5
    right = max(trial.workers for trial in trials) + 0.5
    times = [plan.target.seconds, *(trial.first_token_seconds for trial in trials)]
    bottom = floor(log10(min(times)))
    top = max(bottom + 1, ceil(log10(max(times))))

    def x(workers: float) -> str:
        return f"{(workers - left) / (right - left):.2%}"

    def y(seconds: float) -> str:
        return f"{(top - log10(seconds)) / (top - bottom):.2%}"

    ticks = range(ceil(left), ceil(right), ceil((right - left) / _MAX_X_TICKS))
    return {
        "x_ticks": [(x(workers), workers) for workers in ticks],
        "y_ticks": [(y(10**power), f"{10**power:g} s") for power in range(bottom, top + 1)],
        "target": y(plan.target.seconds),
        "curves": [
            [(x(trial.workers), y(trial.first_token_seconds), trial) for trial in option.trials]
            for option in plan.options
        ],
    }
