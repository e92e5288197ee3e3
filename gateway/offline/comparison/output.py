"""A comparison is printed in the terminal, or written as a page. Letters stand for the configs."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from gateway.dashboard.pages.render import charts, lines, render
from gateway.diagnostics.timeline import HIT_RATE
from gateway.offline.comparison.rows import Cell, changed_settings, groups
from gateway.offline.comparison.verdicts import verdicts
from gateway.offline.replay import Run
from gateway.offline.terminal import print_advice, print_whole, table, text

_STYLES = {"better": "green", "worse": "red", "trade": "yellow"}


def show(console: Console, runs: Sequence[Run]) -> None:
    judged = verdicts(runs)
    for verdict, settings in zip(judged, changed_settings(runs), strict=True):
        mark = text(verdict.mark.upper(), f"bold {_STYLES.get(verdict.mark, '')}")
        console.print(text(f"{verdict.letter}  {verdict.name}", "bold"), mark)
        details = [text(verdict.text), *(text(setting, "cyan") for setting in settings)]
        console.print(Padding(Text("\n").join(details), (0, 0, 1, 3), expand=False))
    figures = table("", *(verdict.letter for verdict in judged))
    for title, rows in groups(runs, causes=True).items():
        figures.add_row(text(title, "bold"))
        for figure, cells in rows:
            figures.add_row(text(f"  {figure.label}"), *map(_cell, cells))
    print_whole(console, figures)
    for verdict, run in zip(judged, runs, strict=True):
        print_advice(console, f"Advice for {verdict.name}", run.summary["advice"])


def report(runs: Sequence[Run], caption: str) -> str:
    judged = verdicts(runs)
    plots = {verdict.letter: run.plot for verdict, run in zip(judged, runs, strict=True)}
    seconds = max(plot.seconds for plot in plots.values())
    hit_rates = lines(
        {letter: plot.series.get(HIT_RATE) for letter, plot in plots.items()},
        {letter: plot.seconds / seconds for letter, plot in plots.items()},
    )
    return render(
        "report.html",
        caption=caption,
        runs=runs,
        verdicts=judged,
        settings=changed_settings(runs),
        groups=groups(runs, causes=False),
        seconds=seconds,
        hit_rates=hit_rates,
        plots=[charts(run.plot) for run in runs],
    )


def _cell(cell: Cell) -> Text:
    style = _STYLES.get(cell.judgement, "dim")
    notes = (text(note, style) for note in (cell.difference, cell.judgement) if note)
    return Text("\n").join([text(cell.figure), *notes])
