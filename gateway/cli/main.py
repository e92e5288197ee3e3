import sys
from typing import Annotated

import typer

from budget import BudgetError
from gateway.base.errors import UsageError
from gateway.base.version import VERSION
from gateway.cli.check import check
from gateway.cli.demo import demo
from gateway.cli.explain import explain
from gateway.cli.launch import launch
from gateway.cli.plan import plan
from gateway.cli.replay import replay
from gateway.cli.schema import schema
from gateway.cli.serve import serve
from gateway.cli.usage import usage


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"warmgate {VERSION}")
        raise typer.Exit


_VERSION = typer.Option("--version", help="Print the version.", callback=_print_version)


def _global_options(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def main() -> None:
    app = typer.Typer(
        help="Fits chat requests to a token budget, and routes them to a warm vLLM worker.",
        callback=_global_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # its tracebacks can show prompts and keys
    )
    for command in (serve, launch, demo, explain, replay, plan, check, usage, schema):
        app.command()(command)
    try:
        app(prog_name="warmgate")
    except (UsageError, BudgetError) as error:
        print(f"warmgate: {error}", file=sys.stderr)
        sys.exit(2)
