import json
from functools import partial
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from typer import Argument, Option

from gateway.base.errors import UsageError
from gateway.base.printing import printable
from gateway.cli.options import AsJson, ModelSource, Window
from gateway.offline import comparison
from gateway.offline.replay import Replay, Run
from gateway.offline.setups import load_setups
from gateway.offline.terminal import print_advice, print_warnings, table, text
from gateway.offline.traffic import read_traffic
from gateway.offline.unrendered import file_warnings

_CLIENTS_PER_WORKER = 4


def replay(
    file: Annotated[Path, Argument(help="Requests or whole conversations, as JSON or JSON Lines.")],
    model: ModelSource,
    configs: Annotated[
        list[Path] | None,
        Option("--config", metavar="FILE", help="A YAML config file. Repeat to compare."),
    ] = None,
    window: Window = None,
    workers: Annotated[int, Option(min=1, max=1024, metavar="N", help="Simulated workers.")] = 4,
    cache_tokens: Annotated[
        int, Option(min=0, max=2**28, metavar="N", help="The size of each worker's KV cache.")
    ] = 262_144,
    concurrency: Annotated[
        int | None,
        Option(
            min=1,
            max=100_000,
            metavar="N",
            help="Conversations at once. A recording keeps its own times.",
            show_default=f"{_CLIENTS_PER_WORKER} a worker",
        ),
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a report with plots.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Try configs on recorded traffic, over simulated workers. Needs no GPU."""
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise UsageError(f"{html}: the report cannot be written there")
    if html and html.resolve() in [path.resolve() for path in (file, *(configs or ()))]:
        raise UsageError(f"{html}: the report would overwrite an input")
    traffic = read_traffic(file)
    concurrency = concurrency or _CLIENTS_PER_WORKER * workers
    setups = load_setups(configs or [], model, window)
    warnings = file_warnings(traffic, setups)
    print_warnings(file, warnings)
    try:
        with _progress() as bars:
            tasks = [bars.add_task(setup.name, total=traffic.requests) for setup in setups]
            runs = []
            for setup, task in zip(setups, tasks, strict=True):
                advance = partial(bars.advance, task)
                runs.append(Replay(setup, workers, cache_tokens, concurrency, advance).run(traffic))
    except UsageError as error:
        raise UsageError(printable(f"{file}, {error}")) from None
    caption = printable(
        f"{traffic.requests:,} requests in {len(traffic.conversations):,} conversations from "
        f"{file.name}, counted for {model}, over {workers} simulated workers that each cache "
        f"{cache_tokens:,} tokens."
    )
    if as_json:
        results = [{"config": run.name, **run.summary} for run in runs]
        print(
            json.dumps(
                {"simulated": True, "workers": workers, "warnings": warnings, "runs": results},
                indent=2,
            )
        )
    else:
        _show(runs, caption)
    if html:
        try:
            html.write_text(comparison.report(runs, caption), "utf-8")
        except OSError as error:
            raise UsageError(f"{html}: {error.strerror}") from None


def _progress() -> Progress:
    name = TextColumn("{task.description}", markup=False)
    columns = (name, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def _show(runs: list[Run], caption: str) -> None:
    console, figures = Console(), table("", *(run.name for run in runs))
    for title, rows in comparison.groups(runs, causes=True).items():
        figures.add_row(text(title, "bold"))
        for label, cells in rows.items():
            figures.add_row(text(f"  {label}"), *cells)
    console.print(text(caption), "", figures, sep="\n")
    for run in runs:
        print_advice(console, f"Advice for {run.name}", run.summary["advice"])
