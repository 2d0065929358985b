"""Workbooks and JSON as sheets."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

from nextopen.feeds.formats.dates import is_date
from nextopen.feeds.formats.delimited import read_delimited
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.names import GIVEN_SYMBOL
from nextopen.feeds.options import Options
from nextopen.support.errors import DataError

MAX_WORKBOOK_BYTES = 2**30
MAX_CELLS = 100_000_000  # of a worksheet or a JSON file


def read_workbook(file: IO[bytes], name: str, label: str, options: Options, notes: list[str]) -> Iterator[Sheet]:
    import openpyxl

    if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK_BYTES:
        raise DataError(f"{name} unpacks to more than {MAX_WORKBOOK_BYTES >> 30} GB: save it as CSV")
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            pages = {}
            for page in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                page.reset_dimensions()  # some programs record them wrongly
                pages[page.title] = [[_cell(cell) for cell in row] for row in page.iter_rows()]
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise DataError(f"cannot read {name} as a workbook: {error}") from None
    wanted = (options.table or "").lower()
    chosen = [title for title in pages if title.lower() == wanted] or [t for t in pages if wanted in t.lower()]
    tables = [t for t in chosen if any(sum(cell != "" for cell in row) > 1 for row in pages[t])]
    tables = [title for title in tables if wanted or not re.fullmatch(r"(?i)read ?me|notes?|about|info", title)]
    if not tables:
        raise DataError(f"{name} has no table{wanted and f' named {wanted!r}'} among its sheets {list(pages)}")
    if others := [title for title in pages if title not in tables and pages[title]]:
        notes.append(f"{name}: did not read the sheets {', '.join(others)}.")
    for title in tables:
        # A workbook's only table takes its symbol from the file's name, unless the sheet's is plainly a ticker.
        own = len(tables) > 1 or title.isupper()
        yield from _read_grid(
            pages[title], f"{name}, sheet {title}", f"{label}/{title}" if own else f"{title}/{label}", options, notes
        )


def _cell(cell: Any) -> Any:
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))  # a symbol such as 0050
    return "" if cell.value is None else cell.value


def read_json(document: Any, name: str, label: str, options: Options, notes: list[str]) -> list[Sheet]:
    """Parsed records, in a list or by date, bare or inside a service's reply."""
    if isinstance(document, dict):
        document, symbol = _unwrapped(document, options)
        if symbol and not options.symbol and not label.startswith(GIVEN_SYMBOL):
            label = f"{GIVEN_SYMBOL}{symbol}"
    if not _is_records(document):
        raise DataError(f"{name} holds neither a list of records nor the SEC's company facts: {str(document)[:100]!r}")
    headers = list({key: None for record in document for key in record})
    _check_cells(len(headers) * len(document), name)
    rows = [headers, *([record.get(key) for key in headers] for record in document)]
    return _read_grid(rows, name, label, options, notes)


def _unwrapped(reply: dict[str, Any], options: Options) -> tuple[Any, object]:
    """The records in a service's reply, and the symbol that it names once for them all, if any."""
    if len(lists := list(filter(_is_records, reply.values()))) == 1:
        return lists[0], reply.get("symbol") or reply.get("ticker")
    if not (tables := [part for part in (reply, *reply.values()) if _is_by_date(part)]):
        return reply, None
    # Alpha Vantage keeps each record under its date, and the symbol in a header beside them.
    headers = [part for part in reply.values() if isinstance(part, dict) and tables[0] is not reply]
    symbol = next((value for part in headers for key, value in part.items() if options.role(key) == "symbol"), None)
    return [{"date": date} | record for date, record in tables[0].items()], symbol


def _read_grid(rows: Sequence[Sequence[Any]], name: str, label: str, options: Options, notes: list[str]) -> list[Sheet]:
    """Hand cells to the reader of delimited text, which already deals with titles, footnotes and spellings."""
    text, width = io.StringIO(), max(map(len, rows))
    _check_cells(width * len(rows), name)
    csv.writer(text).writerows([*row, *[""] * (width - len(row))] for row in rows)
    options = options.model_copy(update={"separator": ",", "encoding": None, "table": None})
    return read_delimited(text.getvalue().encode(), name, label, options, notes)


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(record, dict) for record in value)


def _is_by_date(value: Any) -> bool:
    return isinstance(value, dict) and _is_records(list(value.values())) and is_date(next(iter(value)))


def _check_cells(count: int, name: str) -> None:
    if count > MAX_CELLS:
        raise DataError(f"{name} spans more than {MAX_CELLS:,} cells: save it as CSV or Parquet")
