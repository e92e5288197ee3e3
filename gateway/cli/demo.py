import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from importlib.resources import files
from itertools import islice
from random import Random
from typing import Annotated, Any

import aiohttp
import msgspec
import uvloop
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table
from typer import Option

from gateway import simulator
from gateway.config import Config
from gateway.config.file import load_config
from gateway.models.tokenizers import Tokenizers
from gateway.server.service import running

_MODEL = "simulated"
_WORKERS, _WINDOW, _CACHE_TOKENS, _TURNS = 6, 8192, 49_152, 24
_PAUSE_SECONDS = 0.1
_POLICIES = {"warmgate": "warm", "round-robin": "round_robin"}

Script = Sequence[dict[str, Any]]
Report = dict[str, Any]


def demo(
    conversations: Annotated[
        int, Option(min=1, max=500, metavar="N", help="How many agents work at once.")
    ] = 20,
    tokenizer: Annotated[
        str, Option(metavar="NAME", help="A hub model or folder. Only its tokenizer is read.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
) -> None:
    """See the gateway at work over simulated workers, beside round-robin. Needs no GPU."""
    console = Console(highlight=False)
    console.print(
        f"[bold]The real gateway and a real tokenizer, over {_WORKERS} simulated workers.[/]\n"
        f"{conversations} generated agents take {_TURNS} turns each, "
        f"and outgrow a window of {_WINDOW:,} tokens.\n"
    )
    agents = islice(simulator.conversations(turns=_TURNS), conversations)
    scripts = [list(agent.requests()) for agent in agents]
    reports = uvloop.run(_compare(scripts, tokenizer, console))
    console.print("", _routing_table(reports), _budget_table(reports), sep="\n")
    console.print(
        "Both runs cut alike; only the routing differs. Hits and times are simulated.\n"
        "On real workers: [bold]warmgate serve --worker http://HOST:8000[/]"
    )


async def _compare(scripts: Sequence[Script], source: str, console: Console) -> dict[str, Report]:
    template = str(files(simulator) / "chat_template.jinja")
    settings = partial(load_config, None, chat_template=template, port=0, admin_port=0)
    tokenizers, reports = Tokenizers(), {}
    with console.status("Loading the tokenizer"):
        tokenizer = await tokenizers.load(source, settings())
    worker = partial(simulator.SimulatedWorker, tokenizer, model=_MODEL, root=source)
    columns = ("{task.description:<11}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console) as progress:
        for name, policy in _POLICIES.items():
            bar = progress.add_task(name, total=sum(map(len, scripts)))
            workers = [worker(window=_WINDOW, cache_tokens=_CACHE_TOKENS) for _ in range(_WORKERS)]
            async with simulator.serving(workers) as urls:
                config = settings(workers=urls, routing={"policy": policy})
                advance = partial(progress.advance, bar)
                reports[name] = await _run(scripts, config, tokenizers, advance)
    return reports


async def _run(
    scripts: Sequence[Script], config: Config, tokenizers: Tokenizers, advance: Callable[[], None]
) -> Report:
    """Send every script through a new gateway, and return what its `/status` then says."""
    async with (
        running(config, tokenizers) as gateway,
        aiohttp.ClientSession(raise_for_status=True) as http,
    ):

        async def agent(number: int, script: Script) -> None:
            rng = Random(number)
            for request in script:
                await asyncio.sleep(rng.expovariate(1 / _PAUSE_SECONDS))
                body = msgspec.json.encode({**request, "model": _MODEL, "stream": True})
                async with http.post(f"{gateway.url}/v1/chat/completions", data=body) as reply:
                    await reply.read()
                advance()

        await gateway.ready()
        await asyncio.gather(*(agent(number, script) for number, script in enumerate(scripts)))
        async with http.get(f"{gateway.admin_url}/status") as reply:
            return dict((await reply.json())["models"][_MODEL])


def _routing_table(reports: dict[str, Report]) -> Table:
    def each(report: Report, tokens: int) -> str:
        return f"{tokens / sum(report['requests'].values()):,.0f}"

    rows: dict[str, Callable[[Report], str]] = {
        "Hit rate by tokens, confirmed": lambda r: f"{r['hit_rate']['tokens']['confirmed']:.0%}",
        "Hit rate by tokens, predicted": lambda r: f"{r['hit_rate']['tokens']['predicted']:.0%}",
        "Mean time to first token": lambda r: f"{1000 * r['mean_first_token_seconds']:,.0f} ms",
        "Tokens a request: sent by the agent": lambda r: each(r, r["original_tokens"]),
        "  forwarded after cuts": lambda r: each(r, r["prompt_tokens"]),
        "  computed by the worker": lambda r: each(r, r["prompt_tokens"] - r["cached_tokens"]),
    }
    table = _table("Prefix cache (simulated workers)", reports)
    for label, figure in rows.items():
        table.add_row(label, *map(figure, reports.values()))
    return table


def _budget_table(reports: dict[str, Report]) -> Table:
    first, runs = next(iter(reports.values())), reports.values()
    table = _table(f"Budget of {first['budget']:,} tokens", reports)
    table.add_row("Mean utilization", *(f"{run['budget_utilization']:.0%}" for run in runs))
    for pool in first["pool_utilization"]:
        table.add_row(f"  {pool}", *(f"{run['pool_utilization'][pool]:.0%}" for run in runs))
    table.add_section()
    table.add_row("Requests", *(f"{sum(run['requests'].values()):,}" for run in runs))
    for step in first["cuts"]:
        table.add_row(f"  cut by {step}", *(f"{run['cuts'][step]['requests']:,}" for run in runs))
    return table


def _table(title: str, reports: dict[str, Report]) -> Table:
    return Table(Column(title, width=38), *(Column(name, justify="right") for name in reports))
