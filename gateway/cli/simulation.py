"""`replay` and `plan` share these flags, and the simulated worker that they describe."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from math import inf, isfinite
from pathlib import Path
from typing import Annotated, Any

import uvloop
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from typer import Argument, BadParameter, Option

from gateway.base.errors import UsageError
from gateway.base.printing import printable
from gateway.config import Config
from gateway.config.file import load_config, load_worker_access
from gateway.offline.measurement import measure
from gateway.simulator import EngineSpec

_CACHE_TOKENS = 262_144
_SPEC = EngineSpec()


def finite(value: float | None) -> float | None:
    if value is not None and not isfinite(value):
        raise BadParameter("it must be a finite number")
    return value


TrafficFile = Annotated[
    Path, Argument(help="Requests or whole conversations, as JSON or JSON Lines.")
]
MeasuredWorker = Annotated[
    str | None,
    Option("--worker", metavar="URL", help="An idle vLLM worker, to measure its speeds and cache."),
]
CacheTokens = Annotated[
    int | None,
    Option(
        min=0,
        max=2**28,
        metavar="N",
        help="The size of each worker's KV cache.",
        show_default=str(_CACHE_TOKENS),
    ),
]
PrefillSpeed = Annotated[
    float | None,
    Option(
        min=1,
        callback=finite,
        metavar="N",
        help="Prompt tokens that a worker computes in a second.",
        show_default=f"{_SPEC.prefill_tokens_per_second:g}",
    ),
]
DecodeSpeed = Annotated[
    float | None,
    Option(
        min=0.1,
        callback=finite,
        metavar="N",
        help="Output tokens a second, for a request that runs alone.",
        show_default=f"{1 / _SPEC.output_token_seconds:g}",
    ),
]
PauseSeconds = Annotated[
    float,
    Option(
        "--pause",
        min=0,
        max=86_400,
        callback=finite,
        metavar="SECONDS",
        help="The mean pause before a turn. A recording keeps its own.",
    ),
]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write a report with plots.")]


@dataclass(frozen=True)
class WorkerModel:
    spec: EngineSpec
    window: int | None
    """A measured worker states its window."""
    source: str

    def __str__(self) -> str:
        spec = self.spec
        return (
            f"Each caches {spec.cache_tokens:,} tokens, prefills "
            f"{spec.prefill_tokens_per_second:,.0f} a second and decodes "
            f"{1 / spec.output_token_seconds:,.0f} ({self.source})."
        )

    def as_json(self) -> dict[str, Any]:
        fields = {key: None if value == inf else value for key, value in asdict(self.spec).items()}
        del fields["window"], fields["shares_steps"]
        return fields


def worker_model(
    url: str | None,
    config: Path | None,
    cache_tokens: int | None,
    prefill_speed: float | None,
    decode_speed: float | None,
) -> WorkerModel:
    """A flag overrides the measurement, which overrides the defaults."""
    spec, window = EngineSpec(cache_tokens=_CACHE_TOKENS), None
    given = {
        "cache_tokens": cache_tokens,
        "prefill_tokens_per_second": prefill_speed,
        "output_token_seconds": decode_speed and 1 / decode_speed,
    }
    flags: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    source = "as given" if len(flags) == len(given) else "assumed: --worker URL measures yours"
    if url:
        (url,) = load_config(None, workers=[url]).workers
        with Console(stderr=True).status("Measuring the worker"):
            found = uvloop.run(measure(url, load_worker_access(config) if config else Config()))
        capacity, window = found.scrape.capacity, found.card.window
        if capacity.cache_tokens is None and cache_tokens is None:
            raise UsageError(f"{url}: its /metrics has no cache size; give --cache-tokens")
        spec = replace(
            found.spec, cache_tokens=capacity.cache_tokens or 0, block_tokens=capacity.block_tokens
        )
        source = f"measured on {found.card.name}{', except where given' if flags else ''}"
    return WorkerModel(replace(spec, shares_steps=True, **flags), window, source)


def check_report_path(html: Path | None, *inputs: Path) -> None:
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise UsageError(f"{html}: the report cannot be written there")
    if html and html.resolve() in [path.resolve() for path in inputs]:
        raise UsageError(f"{html}: the report would overwrite an input")


def write_report(html: Path, page: str) -> None:
    try:
        html.write_text(page, "utf-8")
    except OSError as error:
        raise UsageError(f"{html}: {error.strerror}") from None


@contextmanager
def playing(file: Path) -> Iterator[Progress]:
    """Show progress on a terminal, and name the file in an error about one of its requests."""
    name = TextColumn("{task.description}", markup=False)
    columns = (name, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True)
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    try:
        with bars:
            yield bars
    except UsageError as error:
        raise UsageError(printable(f"{file}, {error}")) from None
