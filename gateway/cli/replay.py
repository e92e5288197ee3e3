import json
from functools import partial
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from gateway.base.printing import printable
from gateway.cli import simulation
from gateway.cli.options import AsJson, ModelSource, Window
from gateway.offline import comparison
from gateway.offline.preparation import Preparation
from gateway.offline.replay import Replay
from gateway.offline.setups import load_setups, not_simulated
from gateway.offline.terminal import print_warnings, text
from gateway.offline.traffic import read_traffic
from gateway.offline.unrendered import file_warnings

_CLIENTS_PER_WORKER = 4


def replay(
    file: simulation.TrafficFile,
    model: ModelSource,
    configs: Annotated[
        list[Path] | None,
        Option("--config", metavar="FILE", help="A YAML config file. Repeat to compare."),
    ] = None,
    window: Window = None,
    workers: Annotated[int, Option(min=1, max=1024, metavar="N", help="Simulated workers.")] = 4,
    worker: simulation.MeasuredWorker = None,
    cache_tokens: simulation.CacheTokens = None,
    prefill_speed: simulation.PrefillSpeed = None,
    decode_speed: simulation.DecodeSpeed = None,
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
    pause_seconds: simulation.PauseSeconds = 1,
    html: simulation.Html = None,
    as_json: AsJson = False,
) -> None:
    """Try configs on recorded traffic, over simulated workers. Needs no GPU."""
    configs, concurrency = configs or [], concurrency or _CLIENTS_PER_WORKER * workers
    simulation.check_report_path(html, file, *configs)
    traffic = read_traffic(file)
    first = next(iter(configs), None)
    each = simulation.worker_model(worker, first, cache_tokens, prefill_speed, decode_speed)
    setups = load_setups(configs, model, window or each.window)
    warnings = file_warnings(traffic, setups)
    print_warnings(file, warnings)
    with simulation.playing(file) as bars:
        tasks = [bars.add_task(setup.name, total=traffic.requests) for setup in setups]
        runs = []
        for setup, task in zip(setups, tasks, strict=True):
            preparation = Preparation(setup, pause_seconds, partial(bars.advance, task))
            runs.append(Replay(setup, preparation, each.spec, workers).run(traffic, concurrency))
    caption = printable(
        f"{traffic.requests:,} requests in {len(traffic.conversations):,} conversations from "
        f"{file.name}, counted for {model}, over {workers} simulated workers. {each}"
        f"{not_simulated(setups)} {traffic.describe_pauses(pause_seconds)}"
    )
    if as_json:
        results = [
            {"config": run.setup.name, "mark": verdict.mark, "worse": verdict.is_worse}
            | run.summary
            for run, verdict in zip(runs, comparison.verdicts(runs), strict=True)
        ]
        found = {"workers": workers, "worker": each.as_json(), "warnings": warnings}
        found["pause_seconds"] = pause_seconds if traffic.untimed_requests else None
        print(json.dumps({"simulated": True, **found, "runs": results}, indent=2))
    else:
        console = Console()
        console.print(text(caption), "", sep="\n")
        comparison.show(console, runs)
    if html:
        simulation.write_report(html, comparison.report(runs, caption))
