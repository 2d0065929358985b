"""Printing: tables, CSV and JSON on stdout, progress on stderr. Users' text stays text in all of them."""

from __future__ import annotations

import csv
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from itertools import chain, islice
from typing import Annotated, Any

import typer

MEASURED_ROWS = 5000  # A table's widths come from its first rows, so that any number can stream.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_FIGURE = re.compile(r"[-+]?[\d,.]*\d(e[-+]?\d+)?[%x]?|-|")


class Format(StrEnum):
    """How a command prints its rows."""

    table = "table"
    csv = "csv"
    json = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="CSV and JSON keep every digit.")]


def printable(text: str) -> str:
    """Escape control characters, so that no name can move the cursor or recolour the terminal."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if 1000 <= abs(value) < 1e15 else f"{value:.6g}"
    return "" if value is None else printable(value.hex() if isinstance(value, bytes) else str(value))


def figure(value: object, form: str) -> str:
    """A number in a format such as `{:.2%}`, or a dash if it is undefined."""
    return form.format(value) if isinstance(value, int | float) and math.isfinite(value) else "-"


def table_lines(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """Plain aligned text, never cut or wrapped. Rich would take longer to load than most queries take to run."""
    texts = ([cell(value) for value in row] for row in rows)
    head, measured = [printable(name) for name in header], list(islice(texts, MEASURED_ROWS))
    widths = [max(len(row[k]) for row in (head, *measured)) for k in range(len(head))]
    pads = [str.rjust if all(_FIGURE.fullmatch(row[k]) for row in measured) else str.ljust for k in range(len(head))]
    for row in chain([head, ["-" * width for width in widths]], measured, texts):
        yield "  ".join(pad(text, width) for text, pad, width in zip(row, pads, widths, strict=True)).rstrip()


def print_rows(header: Sequence[str], rows: Iterable[Sequence[Any]], format: Format = Format.table) -> None:
    lines: Iterator[str]
    if format == Format.csv:
        writer = csv.writer(_Echo(), lineterminator="\n")
        lines = (writer.writerow([_in_spreadsheet(value) for value in row]) for row in chain([header], rows))
    elif format == Format.json:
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
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if type(value) is str:
        return "'" + value if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return value.hex() if type(value) is bytes else value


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
