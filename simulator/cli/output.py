"""Printing: tables, CSV and JSON on stdout, progress on stderr. Users' text stays text in all of them."""

from __future__ import annotations

import csv
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from itertools import chain, islice
from typing import Annotated, Any

import typer

from nextopen.support.text import printable, table_lines


class OutputFormat(StrEnum):
    """How a command prints its rows."""

    table = "table"
    csv = "csv"
    json = "json"


FormatOption = Annotated[OutputFormat, typer.Option("--format", help="CSV and JSON keep every digit.")]


def print_rows(header: Sequence[str], rows: Iterable[Sequence[Any]], format: OutputFormat = OutputFormat.table) -> None:
    lines: Iterator[str]
    if format == OutputFormat.csv:
        writer = csv.writer(_Echo(), lineterminator="\n")
        lines = (writer.writerow([_in_spreadsheet(value) for value in row]) for row in chain([header], rows))
    elif format == OutputFormat.json:
        keys = [name if name not in header[:k] else f"{name}:{k + 1}" for k, name in enumerate(header)]
        records = (json.dumps(dict(zip(keys, map(_in_json, row), strict=True))) for row in rows)
        lines = chain(["["], (f"{',' if k else ''}\n{record}" for k, record in enumerate(records)), ["\n]\n"])
    else:
        lines = (line + "\n" for line in table_lines(header, rows))
    while text := "".join(islice(lines, 2000)):
        sys.stdout.write(text)


class _Echo:
    """A file that hands back what is written to it, so that `writerow` returns its line."""

    write = staticmethod(str)


def _in_spreadsheet(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula, and leave NaN empty."""
    if type(value) is str:
        return "'" + value if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    if type(value) is bytes:
        return value.hex()
    return None if value != value else value


def _in_json(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.hex() if isinstance(value, bytes) else value


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of (done, total). Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(escape(printable(description)), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
