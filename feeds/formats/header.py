"""Finding the header of a text file, below its title lines."""

from __future__ import annotations

import csv
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from nextopen.feeds.formats.dates import is_date
from nextopen.feeds.formats.numbers import is_number
from nextopen.feeds.names import LABEL_WORDS, PRICE_ROLES
from nextopen.feeds.options import Options
from nextopen.support.errors import DataError

Content = bytes | mmap.mmap
_Lines = list[tuple[list[str], int]]  # Rows of cells, each with the place in the file where it ends.
HEADER_ROWS = 100  # the header must be among these
MAX_COLUMNS = 50_000
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class EmptyFile(DataError):
    """A file with nothing in it."""


@dataclass(frozen=True)
class Header:
    """The header of a text file, and what was learnt about the file while looking for it."""

    separator: str
    names: list[str]
    tickers: list[str] | None  # each column's symbol, if a second header row gives them
    above: list[str]  # the title lines
    sample: list[str]  # the first row of data
    rows: int  # how many rows come before the data
    span: tuple[int, int]  # the header's place in the file, in bytes


def split_lines(data: Content, separator: str) -> Iterator[tuple[list[str], int]]:
    """Rows of cells, each with the place where it ends."""
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(data):
            end = line.end()
            yield line[0].decode("utf-8-sig")

    for cells in csv.reader(lines(), delimiter=separator, skipinitialspace=separator != " "):
        yield [cell.strip() for cell in cells], end


def _is_data(cells: list[str]) -> bool:
    dates = [is_date(cell) for cell in cells[:8]]
    return any(dates) and any(is_number(cell) for cell in cells if not is_date(cell))


def find_header(data: Content, file: str, options: Options) -> Header:
    start = data[:2000].decode("utf-8-sig", errors="ignore").strip()
    if not start:
        raise EmptyFile(f"{file} is empty")
    if re.match(r"(?i)\{|<!doctype|<html|<\?xml", start):
        raise DataError(
            f"{file} is not a table; it looks like a service's error reply: {' '.join(start.split())[:100]!r}"
        )
    separators = [options.separator] if options.separator else [mark for mark in ",;\t|" if mark in start] or [" "]
    score, place, separator, rows = _likeliest_header(data, separators, options)
    grid = [cells for cells, _ in rows]
    if options.header:
        headers = [name.strip() for name in options.header.split(",")]
        place = next((place for place, cells in enumerate(grid) if any(map(is_date, cells))), 0)
        separator = max(separators, key=start.count)
        end = rows[place - 1][1] if place else 0
        return Header(separator, headers, None, [], [], place, (end, end))
    if not score.possible:
        raise DataError(f"{file}, row 1: no header names the columns; give one, as in --read header=date,open,close")
    if len(grid[place]) > MAX_COLUMNS:
        raise DataError(f"{file}, row {place + 1}: more than {MAX_COLUMNS:,} columns")

    # Between the header and the data there may be symbols, units or the name of an index.
    last = place
    if any(map(_is_data, grid[place + 1 :])):
        while _is_caption(grid[last + 1], grid[place], options):
            last += 1
    first, headers, tickers = _two_levels(grid, place, last, options)
    if tickers is None and not headers[0]:
        headers[0] = next((cells[0] for cells in grid[place : last + 1] if cells and cells[0]), "")
    above = [line for cells in grid[:first] if (line := " ".join(filter(None, cells)))]
    sample = grid[-1] if len(grid) > last + 1 else []
    return Header(
        separator, headers, tickers, above, sample, last + 1, (rows[first - 1][1] if first else 0, rows[last][1])
    )


def _likeliest_header(data: Content, separators: list[str], options: Options) -> tuple[HeaderFit, int, str, _Lines]:
    """How well the best row fits, its place, its separator, and the rows down to the first of data."""
    candidates = []
    for separator in separators:
        rows: _Lines = []
        for cells, end in islice(split_lines(data, separator), HEADER_ROWS):
            rows.append((cells, end))
            if _is_data(cells) and len(rows) > 1 and len(cells) >= len(rows[-2][0]):
                break
        fits = (_fit(cells, rows[-1][0], options) for cells, _ in rows)
        candidates += [(fit, place, separator, rows) for place, fit in enumerate(fits)]
    # Of two rows that fit equally, the one nearer the data is the header, unless it only repeats the other.
    # In a table of text alone, such as one of sectors, no row stands out as data, and so the first is the header.
    is_text = not any(_is_data(cells) for cells, _ in rows)
    return max(candidates, key=lambda c: (c[0], -c[1] if c[0].meanings or is_text else c[1]))


def _is_caption(cells: list[str], header: list[str], options: Options) -> bool:
    if cells and options.role(cells[0]) == "symbol" and PRICE_ROLES & set(map(options.role, header)):
        return not any(map(is_date, cells))  # tickers may be numbers
    return not any(is_date(cell) or is_number(cell) for cell in cells) and not re.match(r"\d", "".join(cells))


class HeaderFit(NamedTuple):
    """How much a row looks like the header. Earlier fields count for more."""

    possible: bool
    names_a_price: bool
    meanings: int  # how many different roles it names; 0 unless there are several
    as_wide_as_data: bool
    known: int  # how many of its cells name a role
    filled: int  # how many after the first are not empty


def _fit(cells: list[str], last: list[str], options: Options) -> HeaderFit:
    roles = [role for cell in cells if (role := options.role(cell))]
    roles += ["label"] * ("symbol" in roles and any(map(LABEL_WORDS.search, cells)))
    # A table with a row for each symbol has dates for headers. In any other, a row with a date or of numbers is data.
    across = len(cells) > 2 and all(map(is_date, cells[1:])) and (not cells[0] or bool(roles))
    filled = sum(map(bool, cells[1:]))
    possible = across or (filled > 0 and not any(map(is_date, cells[:8])))
    if possible and not across and cells[0] and "date" not in roles:
        possible = not all(is_number(cell) for cell in cells[1:] if cell)
    meanings = len(set(roles)) if len(set(roles)) > 1 else 0
    return HeaderFit(
        possible, meanings > 0 and bool(PRICE_ROLES & set(roles)), meanings, len(cells) == len(last), len(roles), filled
    )


def _two_levels(
    grid: list[list[str]], place: int, last: int, options: Options
) -> tuple[int, list[str], list[str] | None]:
    """The header's first row, its fields and, where a neighbouring row gives them, each column's symbol."""

    def spread(cells: list[str], width: int) -> list[str]:
        """A merged cell is saved as its first cell, with the others empty."""
        cells = [*cells, *[""] * width][:width]
        for column in range(1, width):
            cells[column] = cells[column] or cells[column - 1]
        return cells

    for other in (place + 1, place - 1, place - 2):
        if 0 <= other <= last and any(grid[other][1:]):
            width = max(len(grid[place]), len(grid[other]))
            fields, tickers = spread(grid[place], width), spread(grid[other], width)
            if list(map(options.role, fields[1:])) == list(map(options.role, tickers[1:])):
                continue  # This row names the same fields in other words.
            prices = [field for field in fields[1:] if options.role(field) in PRICE_ROLES]
            named = options.role(tickers[0]) == "symbol" and "symbol" not in map(options.role, fields)
            unnamed = other > place and not fields[0] and not tickers[0] and tickers[1].isupper()
            if prices and (named or unnamed or len(set(prices)) < len(prices)):
                return min(place, other), ["date", *fields[1:]], tickers
    return place, list(grid[place]), None
