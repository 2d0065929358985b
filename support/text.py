"""Numbers and tables as plain text, for a terminal."""

from __future__ import annotations

import math
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

ROOM_FOR_FIGURES = 48  # In a table that has to be narrowed, the names leave so many columns free.
MEASURED_ROWS = 5000  # A table's widths come from its first rows, so that any number can stream.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_FIGURE = re.compile(r"[-+]?[\d,.]*\d(e[-+]?\d+)?[%x]?|-|")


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


def fitted_lines(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    """A table that fits the terminal, or 80 columns if there is none.

    If it is too wide, its columns go in several tables that each begin with the first. Long names in that column are
    then cut short, and given in full below.
    """
    width, whole = shutil.get_terminal_size().columns, list(table_lines(header, rows))
    if len(whole[1]) <= width:
        return whole
    names, longest = [cell(row[0]) for row in rows], max(width - ROOM_FOR_FIGURES, 16)
    numbers = {name: number for number, name in enumerate((name for name in names if len(name) > longest), 1)}
    names = [f"{name[: longest - 7]}...[{numbers[name]}]" if name in numbers else name for name in names]

    def table(columns: list[int]) -> list[str]:
        cells = [[name, *(row[k] for k in columns)] for name, row in zip(names, rows, strict=True)]
        return list(table_lines([header[0], *(header[k] for k in columns)], cells))

    lines: list[str] = []
    columns: list[int] = []
    for column in range(1, len(header)):
        if columns and len(table([*columns, column])[1]) > width:
            lines, columns = [*lines, *table(columns), ""], []
        columns.append(column)
    return [*lines, *table(columns), *[""] * bool(numbers), *(f"[{number}] {name}" for name, number in numbers.items())]
