import json
from collections.abc import Callable
from functools import partial
from typing import Annotated

from rich.console import Console
from typer import Exit, Option

from gateway.base.errors import UsageError
from gateway.base.printing import printable
from gateway.cli import simulation
from gateway.cli.options import AsJson, ConfigFile, ModelSource, Window
from gateway.cli.simulation import finite
from gateway.offline.plan import output
from gateway.offline.plan.load import Load
from gateway.offline.plan.planner import Planner
from gateway.offline.plan.trials import Target
from gateway.offline.setups import load_setups, not_simulated
from gateway.offline.terminal import print_warnings
from gateway.offline.traffic import read_traffic
from gateway.offline.unrendered import file_warnings


def plan(
    file: simulation.TrafficFile,
    model: ModelSource,
    concurrency: Annotated[
        int | None, Option(min=1, max=100_000, metavar="N", help="The load: conversations at once.")
    ] = None,
    rate: Annotated[
        float | None,
        Option(min=0.001, max=1e5, callback=finite, metavar="N", help="Or: requests a second."),
    ] = None,
    ttft: Annotated[
        float,
        Option(
            min=0.001,
            max=86_400,
            callback=finite,
            metavar="SECONDS",
            help="The target for the time to first token.",
        ),
    ] = 2,
    percentile: Annotated[
        float,
        Option(
            min=1,
            max=100,
            callback=finite,
            metavar="P",
            help="The requests that must meet it, in %.",
        ),
    ] = 95,
    config: ConfigFile = None,
    window: Window = None,
    worker: simulation.MeasuredWorker = None,
    cache_tokens: simulation.CacheTokens = None,
    prefill_speed: simulation.PrefillSpeed = None,
    decode_speed: simulation.DecodeSpeed = None,
    pause_seconds: simulation.PauseSeconds = 1,
    max_workers: Annotated[
        int, Option(min=1, max=1024, metavar="N", help="The most workers to try.")
    ] = 256,
    requests: Annotated[
        int | None,
        Option(
            min=1,
            max=1_000_000,
            metavar="N",
            help="The requests that each trial measures.",
            show_default="2,000 to 20,000, by the load",
        ),
    ] = None,
    html: simulation.Html = None,
    as_json: AsJson = False,
) -> None:
    """Find the fewest workers for a load, by simulation. Exits with 1 if none meets the target."""
    if (concurrency is None) == (rate is None):
        raise UsageError("give the load as either --concurrency N or --rate N")
    configs = [config] if config else []
    simulation.check_report_path(html, file, *configs)
    traffic = read_traffic(file)
    each = simulation.worker_model(worker, config, cache_tokens, prefill_speed, decode_speed)
    (setup,) = load_setups(configs, model, window or each.window)
    warnings = file_warnings(traffic, [setup])
    print_warnings(file, warnings)
    with simulation.playing(file) as bars:
        task = bars.add_task("")

        def begin(description: str, total: int) -> Callable[[], None]:
            bars.reset(task, description=description, total=total)
            return partial(bars.advance, task)

        load, target = Load(concurrency, rate), Target(ttft, percentile)
        found = Planner(
            traffic, load, target, each.spec, pause_seconds, max_workers, requests, begin
        ).run(setup)
    caption = printable(
        f"{traffic.describe_pauses(pause_seconds)} "
        f"Simulated from {traffic.requests:,} requests in {len(traffic.conversations):,} "
        f"conversations of {file.name}, counted for {model}, on workers that are alike. {each}"
        f"{not_simulated([setup])}"
    )
    if as_json:
        about = {"simulated": True, "worker": each.as_json(), "warnings": warnings}
        about["pause_seconds"] = pause_seconds if traffic.untimed_requests else None
        print(json.dumps(about | output.as_json(found), indent=2))
    else:
        output.show(Console(), found, caption)
    if html:
        simulation.write_report(html, output.report(found, caption))
    if not any(option.workers for option in found.options):
        raise Exit(1)
