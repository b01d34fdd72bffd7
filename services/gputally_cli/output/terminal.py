"""Plain tables and colours for the commands. Names from a scheduler reach the terminal as text, never as controls."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import click
from pydantic import BaseModel

from gputally.findings import Finding
from gputally_core.wording import printable

STATUS_COLOURS = {"fresh": "green", "degraded": "yellow", "stale": "red"}
_SEVERITY_COLOURS = {"error": "red", "warning": "yellow", "info": "blue"}


class Styled(NamedTuple):
    text: str
    style: dict[str, Any]


Cell = str | Styled


def styled(text: object, **style: Any) -> Styled:
    return Styled(str(text), style)


def say(*cells: Cell) -> None:
    click.echo(
        "".join(_painted(cell) for cell in cells).rstrip(" "), color=False if os.environ.get("NO_COLOR") else None
    )


def say_simulated() -> None:
    say(styled("Simulated site: none of these GPUs is real.", fg="magenta"))


def warn(message: str) -> None:
    click.echo(f"gputally: {printable(message)}", err=True)


def say_json(message: BaseModel) -> None:
    click.echo(message.model_dump_json(indent=2))


def say_wrapped(lead: Cell, text: str, **style: Any) -> None:
    """`text` after `lead`, folded under itself on a terminal."""
    indent = len(_text(lead))
    width = max(40, shutil.get_terminal_size().columns - indent) if sys.stdout.isatty() else 10**6
    lines = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
    for number, line in enumerate(lines):
        say(" " * indent if number else lead, styled(line, **style))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], numeric: Iterable[int] = ()) -> None:
    table: list[Sequence[Cell]] = [[styled(heading, dim=True) for heading in headings], *rows]
    widths = [max(len(_text(row[column])) for row in table) for column in range(len(headings))]
    right = set(numeric)
    for row in table:
        cells: list[Cell] = []
        for column, cell in enumerate(row):
            padding = " " * (widths[column] - len(_text(cell)))
            cells += [padding, cell, "  "] if column in right else [cell, padding, "  "]
        say(*cells)


def say_finding(finding: Finding, *, remedy: bool) -> None:
    say_wrapped(
        styled(f"  {finding.severity:<8} ", fg=_SEVERITY_COLOURS[finding.severity]),
        f"[{finding.source}] {finding.message}",
    )
    if remedy and finding.remedy:
        say_wrapped(" " * 11, finding.remedy, dim=True)


def _text(cell: Cell) -> str:
    return printable(cell if isinstance(cell, str) else cell.text)


def _painted(cell: Cell) -> str:
    return click.style(_text(cell), **cell.style) if isinstance(cell, Styled) and cell.style else _text(cell)
