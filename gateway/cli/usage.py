import csv
import json
import sys
from contextlib import closing
from typing import Annotated, Any

from rich.console import Console
from typer import Option

from gateway.base.errors import UsageError
from gateway.cli.options import AsJson, ConfigFile
from gateway.config.file import load_shared_state
from gateway.offline.terminal import print_whole, table, text
from gateway.request.charge import Charge
from gateway.usage.report import Days, open_store, report
from gateway.usage.store import Row, StoreError

_FORMULA_STARTS = ("=", "+", "-", "@")
_TOKEN_COLUMNS = {
    "requests": "Requests",
    "prompt_tokens": "Prompt",
    "cached_tokens": "Cached",
    "output_tokens": "Output",
    "saved_tokens": "Cut",
}


def usage(
    config: ConfigFile = None,
    first: Annotated[
        str | None,
        Option(
            "--from", metavar="DAY", help="The first UTC day.", show_default="the month's first"
        ),
    ] = None,
    last: Annotated[
        str | None, Option("--to", metavar="DAY", help="The last UTC day.", show_default="today")
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the stored usage by tenant, key and model. The gateway need not be running."""
    if as_csv and as_json:
        raise UsageError("give --csv or --json, not both")
    try:
        days = Days.parse(first, last)
    except ValueError as error:
        raise UsageError(f"--{error}") from None
    with closing(open_store(load_shared_state(config) if config else None)) as store:
        try:
            found = report(store, days)
        except StoreError as error:
            raise UsageError(f"the usage cannot be read: {error}") from None
    if not found["rows"]:
        problem = f"{store.address} has no usage from {days.first} to {days.last}"
        print(f"warmgate: {problem}", file=sys.stderr)
    if as_json:
        print(json.dumps(found, indent=2))
    elif as_csv:
        _print_csv(found["rows"])
    elif found["rows"]:
        _print_table(found["rows"], days)


def _print_csv(rows: list[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow((*Row._fields, *Charge._fields))
    writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: object) -> object:
    """A spreadsheet would run a name that begins like a formula, unless it has an apostrophe."""
    if isinstance(value, float):
        return f"{value:.9f}"
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def _print_table(rows: list[dict[str, Any]], days: Days) -> None:
    figures = table("Tenant", "Key", "Model", *_TOKEN_COLUMNS.values(), "Cost")
    figures.title = f"Usage from {days.first} to {days.last}, UTC"
    for column in figures.columns[: len(Row._fields)]:
        column.justify = "left"
    sums = {name: sum(row[name] for row in rows) for name in Charge._fields}
    for row in (*rows, {"tenant": "Total", **sums}):
        names = (text(row.get(name) or "") for name in Row._fields)
        counts = (f"{row[name]:,}" for name in _TOKEN_COLUMNS)
        figures.add_row(*names, *counts, f"{row['cost']:,.4f}", end_section=row is rows[-1])
    print_whole(Console(), figures)
