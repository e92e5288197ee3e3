"""Tables and advice are printed with all text escaped, and none read as markup."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from gateway.base.printing import printable


def text(value: str, style: str = "") -> Text:
    return Text(printable(value), style)


def table(title: str, *figures: str) -> Table:
    right = (Column(text(name), justify="right", overflow="fold") for name in figures)
    first = Column(text(title), overflow="fold")
    return Table(first, *right, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def print_whole(console: Console, figures: Table) -> None:
    """Print a table with every figure whole, even if that makes it wider than the terminal."""
    needed = console.measure(figures, options=console.options.update_width(sys.maxsize)).minimum
    Console(width=max(console.width, needed)).print(figures)


def print_warnings(file: Path, warnings: Iterable[str]) -> None:
    console = Console(stderr=True, soft_wrap=True)
    for warning in warnings:
        console.print(text(f"warmgate: warning: {file}, {warning}", "yellow"))


def print_advice(console: Console, title: str, advice: Sequence[Mapping[str, str]]) -> None:
    if advice:
        console.print("", text(title, "bold"), sep="\n")
    for item in advice:
        setting = (text(f"  {line}", "cyan") for line in item["setting"].splitlines())
        lines = Text("\n").join([text(item["text"]), *setting])
        console.print(Padding(lines, (0, 0, 0, 2), expand=False))
