"""Finding the table in a text file, among its title lines, header rows and footnotes."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv as arrow_csv

from nextopen.market.dataset import Origin
from nextopen.market.errors import DataError
from nextopen.market.files.arrow import WORDS, from_arrow
from nextopen.market.files.dates import is_date
from nextopen.market.files.names import DATE_ROLES, PRICE_ROLES, TEXT_ROLES
from nextopen.market.files.numbers import decimal_marks, is_number
from nextopen.market.files.options import Options
from nextopen.market.files.rows import Sheet

HEAD_ROWS = 100  # the header must be among these
MAX_COLUMNS = 50_000
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True)
class Head:
    separator: str
    headers: list[str]
    tickers: list[str] | None
    above: list[str]  # the title lines
    sample: list[str]  # the first row of data
    rows: int  # how many rows come before the data
    span: tuple[int, int]  # the header's place in the file, in bytes


def read_delimited(
    data: bytes, file: str, label: str, options: Options, skip: set[str], notes: list[str]
) -> list[Sheet]:
    """The table in `data`, in several parts if its header recurs. Columns whose role is in `skip` are left out."""
    try:
        data = data.decode(options.encoding).encode() if options.encoding else data
        data = data.removeprefix(codecs.BOM_UTF8)
        head = _find_head(data, file, options)
        blocks = list(_blocks(data, head, file, notes))
        if len(blocks) > 1 and any(title for title, _, _ in blocks[1:]):
            blocks = [_choose(blocks, file, options, notes)]
        sheets = []
        for title, first_row, body in blocks:
            sheet = Sheet(
                head.headers, [], Origin(file, first_row), label, head.tickers, semicolons=head.separator == ";"
            )
            quoted = data.find(b'"', body.start, body.stop) >= 0
            sheet = _parse(memoryview(data)[body], quoted, head, sheet, options, skip)
            sheets.append(replace(sheet, title="\n".join([*head.above[:-1], title])))
        return sheets
    except UnicodeError as error:
        cause = f"is not {options.encoding or 'UTF-8'} text ({getattr(error, 'reason', error)})"
        raise DataError(f"{file} {cause}: name its encoding, as in --read encoding=cp1252 or encoding=utf-16") from None
    except (csv.Error, LookupError) as error:
        raise DataError(f"{file} is not a table: {error}") from None


def _records(data: bytes, separator: str) -> Iterator[tuple[list[str], int]]:
    """Rows of cells, each with the place where it ends."""
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(data):
            end = line.end()
            yield line[0].decode()

    for cells in csv.reader(lines(), delimiter=separator, skipinitialspace=separator != " "):
        yield [cell.strip() for cell in cells], end


def _is_data(cells: list[str]) -> bool:
    dates = [is_date(cell) for cell in cells[:8]]
    return any(dates) and any(is_number(cell) for cell in cells if not is_date(cell))


def _find_head(data: bytes, file: str, options: Options) -> Head:
    start = data[:2000].decode(errors="ignore").strip()
    if not start:
        raise DataError(f"{file} is empty")
    if re.match(r"(?i)\{|<!doctype|<html|<\?xml", start):
        raise DataError(
            f"{file} is not a table; it looks like a service's error reply: {' '.join(start.split())[:100]!r}"
        )
    separators = [options.separator] if options.separator else [mark for mark in ",;\t|" if mark in start] or [" "]
    candidates = []
    for separator in separators:
        records = _records(data, separator)
        rows = []
        for record in islice(records, HEAD_ROWS):
            rows.append(record)
            if _is_data(record[0]) and len(rows) > 1 and len(record[0]) >= max(len(cells) for cells, _ in rows[-2:]):
                break
        candidates += [
            (_score(cells, rows[-1][0], options), place, separator, rows) for place, (cells, _) in enumerate(rows)
        ]
    # Of two rows that fit equally, the one nearer the data is the header, unless it only repeats the other.
    score, place, separator, rows = max(candidates, key=lambda c: (c[0], -c[1] if c[0].meanings else c[1]))
    grid = [cells for cells, _ in rows]
    if options.header:
        headers = [name.strip() for name in options.header.split(",")]
        place = next((place for place, cells in enumerate(grid) if any(map(is_date, cells))), 0)
        separator = max(separators, key=start.count)
        end = rows[place - 1][1] if place else 0
        return Head(separator, headers, None, [], [], place, (end, end))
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
    return Head(
        separator, headers, tickers, above, sample, last + 1, (rows[first - 1][1] if first else 0, rows[last][1])
    )


def _is_caption(cells: list[str], header: list[str], options: Options) -> bool:
    if cells and options.role(cells[0]) == "symbol" and PRICE_ROLES & set(map(options.role, header)):
        return not any(map(is_date, cells))  # tickers may be numbers
    return not any(is_date(cell) or is_number(cell) for cell in cells) and not re.match(r"\d", "".join(cells))


class Score(NamedTuple):
    """How much a row looks like the header. Earlier fields count for more."""

    possible: bool
    names_a_price: bool
    meanings: int  # if there are several
    as_wide_as_data: bool
    known: int
    filled: int


def _score(cells: list[str], last: list[str], options: Options) -> Score:
    roles = [role for cell in cells if (role := options.role(cell))]
    across = len(cells) > 2 and all(map(is_date, cells[1:])) and (not cells[0] or bool(roles))
    filled = sum(map(bool, cells[1:]))
    possible = across or (filled > 0 and not any(map(is_date, cells[:8])))
    if possible and not across and cells[0] and "date" not in roles:
        possible = not all(is_number(cell) for cell in cells[1:] if cell)
    meanings = len(set(roles)) if len(set(roles)) > 1 else 0
    return Score(
        possible, meanings > 0 and bool(PRICE_ROLES & set(roles)), meanings, len(cells) == len(last), len(roles), filled
    )


def _two_levels(
    grid: list[list[str]], place: int, last: int, options: Options
) -> tuple[int, list[str], list[str] | None]:
    """The header's first row, its fields and, where a neighbouring row gives them, each column's symbol."""

    def spread(cells: list[str], width: int) -> list[str]:
        """A merged cell is saved as its first cell, with the others empty."""
        cells = [*cells, *[""] * width][:width]
        for column in range(2, width):
            cells[column] = cells[column] or cells[column - 1]
        return cells

    for other in (place + 1, place - 1):
        if 0 <= other <= last and any(grid[other][1:]):
            width = max(len(grid[place]), len(grid[other]))
            fields, tickers = spread(grid[place], width), spread(grid[other], width)
            prices = [field for field in fields[1:] if options.role(field) in PRICE_ROLES]
            named = options.role(tickers[0]) == "symbol" and "symbol" not in map(options.role, fields)
            unnamed = other > place and not fields[0] and not tickers[0] and tickers[1].isupper()
            if prices and (named or unnamed or len(set(prices)) < len(prices)):
                return min(place, other), ["date", *fields[1:]], tickers
    return place, list(grid[place]), None


def _blocks(data: bytes, head: Head, file: str, notes: list[str]) -> Iterator[tuple[str, int, slice]]:
    """The title, first row number and bytes of each table under a copy of the header."""
    header, start = data[slice(*head.span)], head.span[1]
    title, row = head.above[-1] if head.above else "", head.rows + 1
    while True:
        following = data.find(header[-1:] + header, start - 1) + 1 if header[-1:].isspace() else 0
        end, below = following or len(data), []
        while end > start:
            floor = max(start, end - 2000)  # a longer line is no footnote
            line = data[floor:end].splitlines(keepends=True)[-1]
            if len(line) == 2000 or not _is_footnote(cells := next(_records(line, head.separator))[0], head):
                break
            end -= len(line)
            below += [text] if (text := " ".join(filter(None, cells))) else []
        yield title, row, slice(start, end)
        if not following:
            if below and not below[-1].startswith("Copyright"):
                notes.append(f"{file}: passed over the text below the table, {below[-1][:60]!r}.")
            return
        title = below[0] if below else ""
        row += len(data[start : following + len(header)].splitlines())
        start = following + len(header)


def _is_footnote(cells: list[str], head: Head) -> bool:
    filled = [cell for cell in cells if cell.strip("\x1a")]
    if not filled:
        return True
    if any(map(is_date, cells)) or filled[0][0].isdigit():
        return False
    if re.fullmatch(r"(?i)(grand )?totals?:?|sum|average|mean", filled[0]):
        return True
    return not any(map(is_number, cells)) and (len(cells) < len(head.headers) or " " in filled[0])


def _choose(
    blocks: list[tuple[str, int, slice]], file: str, options: Options, notes: list[str]
) -> tuple[str, int, slice]:
    """One of several stacked tables. The French library puts its value-weighted returns first."""
    titles = [title for title, _, _ in blocks]
    words = re.findall(r"\w+", (options.table or "").lower())
    matching = [block for block in blocks if all(word in block[0].lower() for word in words)]
    french = any(re.search(r"(?i)returns|factors", title) for title in titles)
    if not matching or not (words or french):
        raise DataError(f"{file} holds the tables {titles}: choose one by words of its title, with --read table=WORDS")
    notes.append(f"{file}: read the table {matching[0][0] or 'at the top'!r}, of {len(blocks)} (--read table=WORDS).")
    return matching[0]


def _parse(body: memoryview, quoted: bool, head: Head, sheet: Sheet, options: Options, skip: set[str]) -> Sheet:
    roles = [options.role(header) for header in head.headers]
    sample = [*head.sample, *[""] * len(roles)][: len(roles)]
    marks = (
        [options.decimal] if options.decimal else decimal_marks(c for c in sample if is_number(c) and not is_date(c))
    )
    # Numbers and ISO dates are converted as they are read. If any cell resists, all are read as text.
    types = [_type(role, cell, place) for place, (role, cell) in enumerate(zip(roles, sample, strict=True))]
    is_bars = {"date", "symbol", "close"} <= set(roles)
    kept = [place for place, role in enumerate(roles) if not (is_bars and role in skip)]

    def read(source: memoryview | bytes, types: list[pa.DataType], separator: str) -> pa.Table:
        names = [str(place) for place in range(len(roles))]
        return arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(source)),
            arrow_csv.ReadOptions(
                column_names=names, block_size=max(2**20, 1000 * len(names)), use_threads=len(source) > 2**20
            ),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)),
                include_columns=[names[place] for place in kept],
                decimal_point="," if marks == ["comma"] else ".",
            ),
        )

    text = [WORDS] * len(roles)
    table = None
    for attempt in [text] if sheet.semicolons and len(marks) != 1 else [types, text]:
        try:
            table = read(body, attempt, head.separator)
            break
        except pa.ArrowInvalid:
            continue
    # A stray quote swallows lines, and one after a space is taken for text.
    if table is None or (quoted and _misquoted(bytes(body), table.num_rows, head.separator)):
        regular, quoted = _regular(bytes(body), head, sheet.origin, roles), True
        table = read(regular, text, ",") if regular else pa.schema((str(place), WORDS) for place in kept).empty_table()
    stored, size = table.columns, table.num_rows
    del table
    columns = []
    while stored:
        column = stored.pop(0)
        columns.append(from_arrow(column.chunks, column.type, size))
    tickers = head.tickers and [head.tickers[place] for place in kept]
    return replace(sheet, headers=[head.headers[place] for place in kept], columns=columns, tickers=tickers)


def _type(role: str | None, cell: str, place: int) -> pa.DataType:
    if re.fullmatch(r"\d{4}-\d\d-\d\d", cell) and role not in TEXT_ROLES:
        return pa.date32()
    if role in TEXT_ROLES or role in DATE_ROLES or (role is None and place == 0):
        return WORDS
    return pa.float64() if re.fullmatch(r"(?i)[-+\d.,e]*|null|nan?", cell) else WORDS


def _misquoted(body: bytes, rows: int, separator: str) -> bool:
    lines = max(body.count(b"\n"), body.count(b"\r")) + (body[-1:] not in b"\r\n")
    return lines != rows or f'{separator} "'.encode() in body


def _regular(body: bytes, head: Head, origin: Origin, roles: list[str | None]) -> bytes:
    """The rows again, each as wide as the header; or the reason why one cannot be."""
    width, out, row = len(head.headers), io.StringIO(), -1
    needed = max(place for place, header in enumerate(head.headers) if header) + 1
    # Actions and spells are often typed without their empty last cells. A short row of prices has lost one.
    least = 2 if "start" in roles else 3 if "kind" in roles and not PRICE_ROLES & set(roles) else needed
    lines = io.StringIO(body.decode(), newline="")
    writer = csv.writer(out)
    try:
        for row, cells in enumerate(csv.reader(lines, delimiter=head.separator, skipinitialspace=True, strict=True)):
            short = len(cells) < least and any(map(str.strip, cells)) and not _lacks_volume(cells, roles[:needed])
            if short or any(map(str.strip, cells[width:])):
                raise origin.error(row, f"{len(cells)} cells, but the header has {width}")
            if len("".join(cells)) > 2**19 + 500 * width:
                raise origin.error(row, "the row is too long")
            writer.writerow(cells[:width] + [""] * (width - len(cells)))
    except csv.Error as error:
        raise origin.error(row + 1, f"a quote is out of place, or a cell too long ({error})") from None
    return out.getvalue().encode()


def _lacks_volume(cells: list[str], roles: list[str | None]) -> bool:
    """Whether a row ends in two prices, where a volume should follow. Stooq leaves out one that it does not know."""
    try:
        return roles[len(cells) :] == ["volume"] and 0.7 < float(cells[-1]) / float(cells[-2]) < 1.4
    except (ValueError, IndexError, ZeroDivisionError):
        return False
