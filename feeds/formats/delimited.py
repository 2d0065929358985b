"""Text files as sheets: stacked tables, footnotes, ragged rows, and the parsing itself."""

from __future__ import annotations

import codecs
import csv
import io
import mmap
import re
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import pairwise

import pyarrow as pa
import pyarrow.csv as arrow_csv

from nextopen.feeds.formats.arrow import WORDS, ColumnBuilder
from nextopen.feeds.formats.dates import is_date
from nextopen.feeds.formats.header import Content, Header, find_header, split_lines
from nextopen.feeds.formats.numbers import decimal_marks, is_number
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.names import DATE_ROLES, PRICE_ROLES, TEXT_ROLES, role_of
from nextopen.feeds.options import Options
from nextopen.feeds.rows import Column, in_threads
from nextopen.market.dataset import Origin
from nextopen.support.errors import DataError

_FLAT = str.maketrans('\t\r\n"', "   '")
_EMPTY = ["", "null", "NULL", "NA", "N/A", "#N/A"]  # a shorter list than pyarrow's own parses faster
_FRENCH_TITLE = re.compile(r"(?i)returns|factors")
LONGEST_FOOTNOTE = 2000  # bytes
PIECE = 2**21  # bytes that one thread parses at a time


def read_delimited(data: Content, file: str, label: str, options: Options, notes: list[str]) -> list[Sheet]:
    """The table in `data`, in several parts if its header recurs."""
    try:
        data = bytes(data).decode(options.encoding).encode() if options.encoding else data
        head = find_header(data, file, options)
        # Searching a large file for more headers is slow, so first try to parse it as one clean table.
        if isinstance(data, mmap.mmap) and not head.above:
            with suppress(pa.ArrowInvalid):
                return _sheets(data, head, file, label, options, notes, clean=True)
        return _sheets(data, head, file, label, options, notes, clean=False)
    except UnicodeError as error:
        cause = f"is not {options.encoding or 'UTF-8'} text ({getattr(error, 'reason', error)})"
        raise DataError(f"{file} {cause}: name its encoding, as in --read encoding=cp1252 or encoding=utf-16") from None
    except (csv.Error, LookupError) as error:
        raise DataError(f"{file} is not a table: {error}") from None


def _sheets(
    data: Content, head: Header, file: str, label: str, options: Options, notes: list[str], clean: bool
) -> list[Sheet]:
    """With `clean`, the file is taken for one regular table, and `ArrowInvalid` says that it is not."""
    blocks = list(_blocks(data, head, file, notes, clean))
    if any(title for title, _, _ in blocks[1:]) or (options.table and _FRENCH_TITLE.search("\n".join(head.above))):
        blocks = [_choose(blocks, file, options, notes)]
    sheets = []
    for title, first_row, body in blocks:
        title = "\n".join([*head.above[:-1], title])
        sheet = Sheet(head.names, [], Origin(file, first_row), label, head.tickers, title, head.separator == ";")
        sheets.append(_parse(data, body, head, sheet, options, clean))
    return sheets


def _blocks(data: Content, head: Header, file: str, notes: list[str], clean: bool) -> Iterator[tuple[str, int, slice]]:
    """The title, first row number and bytes of each table under a copy of the header."""
    header, start = data[slice(*head.span)].removeprefix(codecs.BOM_UTF8), head.span[1]
    title, row = head.above[-1] if head.above else "", head.rows + 1
    while True:
        following = data.find(header[-1:] + header, start - 1) + 1 if header[-1:].isspace() and not clean else 0
        end, below = following or len(data), []
        # Spreadsheets may save a million empty rows.
        while end > start + 2**16 and not data[end - 2**16 : end].strip(b"\r\n " + head.separator.encode()):
            end -= 2**12
        while end > start:
            floor = max(start, end - LONGEST_FOOTNOTE)
            line = data[floor:end].splitlines(keepends=True)[-1]
            whole = len(line) < LONGEST_FOOTNOTE and line.count(b'"') % 2 == 0
            if not whole or not _is_footnote(cells := next(split_lines(line, head.separator))[0], head):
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


def _is_footnote(cells: list[str], head: Header) -> bool:
    filled = [cell for cell in cells if cell.strip("\x1a")]
    if not filled:
        return True
    if any(map(is_date, cells)) or filled[0][0].isdigit():
        return False
    lists_symbols = role_of(head.names[0]) == "symbol" and not any(map(is_date, head.sample))
    if lists_symbols and re.fullmatch("[A-Z]{1,4}", cells[0]):
        return False  # In a table of holdings or of sectors, even SUM is a ticker.
    if re.fullmatch(r"(?i)(grand )?totals?:?|sum|average|mean", filled[0]):
        return True
    holds_figures = any(is_number(cell) or is_date(cell) for cell in head.sample)
    is_sentence = " " in filled[0] and (holds_figures or len(filled) == 1)
    return not any(map(is_number, cells)) and (len(cells) < len(head.names) or is_sentence)


def _choose(
    blocks: list[tuple[str, int, slice]], file: str, options: Options, notes: list[str]
) -> tuple[str, int, slice]:
    """One of several stacked tables. The French library puts its value-weighted returns first."""
    titles = [title for title, _, _ in blocks]
    words = re.findall(r"\w+", (options.table or "").lower())
    matching = [block for block in blocks if all(word in block[0].lower() for word in words)]
    if not matching and len(blocks) == 1:
        raise DataError(f"{file} holds only one table, so there is no {options.table!r} to choose: leave out `table`")
    if not matching or not (words or any(map(_FRENCH_TITLE.search, titles))):
        raise DataError(f"{file} holds the tables {titles}: choose one by words of its title, with --read table=WORDS")
    notes.append(f"{file}: read the table {matching[0][0] or 'at the top'!r}, of {len(blocks)} (--read table=WORDS).")
    return matching[0]


def _parse(data: Content, body: slice, head: Header, sheet: Sheet, options: Options, clean: bool) -> Sheet:
    roles = [options.role(header) for header in head.names]
    sample = [*head.sample, *[""] * len(roles)][: len(roles)]
    marks = [options.decimal] if options.decimal else ["point"]
    if not options.decimal and (sheet.semicolons or "," in "".join(sample)):
        marks = decimal_marks(cell for cell in sample if is_number(cell) and not is_date(cell))
    places = range(len(roles))
    # Numbers and ISO dates are converted as they are read. If any cell resists, all are read as text.
    typed, text = {place: _type(roles[place], sample[place], place) for place in places}, dict.fromkeys(places, WORDS)
    typed = text if sheet.semicolons and len(marks) != 1 else typed
    columns = None
    if clean and all(kind == WORDS for kind in typed.values()):
        raise pa.ArrowInvalid("a second header would pass for text")
    for types in (typed, text):
        with nullcontext() if clean else suppress(pa.ArrowInvalid):
            columns = _columns(data, body, len(roles), types, head.separator, "," if marks == ["comma"] else ".")
            break
    if columns is None:
        regular = _regular(data[body], head, sheet.origin, roles)
        columns = _columns(regular, slice(0, len(regular)), len(roles), text, "\t", ".")
    return replace(
        sheet, headers=list(head.names), columns=columns, tickers=head.tickers and head.tickers[: len(roles)]
    )


def _columns(
    data: Content, body: slice, width: int, types: dict[int, pa.DataType], separator: str, decimal: str
) -> list[Column]:
    """Parse the text in pieces, on all cores, straight into the final arrays.

    pyarrow's `read_csv` on a whole file needs twice the memory, and its streaming reader takes half as long again.
    """
    size = max(PIECE, 1000 * width)
    reading = arrow_csv.ReadOptions(column_names=list(map(str, range(width))), block_size=2**30, use_threads=False)
    parsing = arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False)
    by_name = {str(place): kind for place, kind in types.items()}
    converting = arrow_csv.ConvertOptions(
        column_types=by_name, include_columns=list(by_name), null_values=_EMPTY, decimal_point=decimal
    )

    def parse(piece: slice) -> pa.Table:
        source = pa.BufferReader(pa.py_buffer(memoryview(data)[piece]))
        table = arrow_csv.read_csv(source, reading, parsing, converting)
        if data.find(b'"', piece.start, piece.stop) >= 0 and _misquoted(data[piece], len(table), separator):
            raise pa.ArrowInvalid("quotes need a closer look")
        return table

    cuts = [body.start]
    while cuts[-1] < body.stop:
        cuts.append(data.find(b"\n", cuts[-1] + size, body.stop) + 1 or body.stop)
    pieces = [slice(*ends) for ends in pairwise(cuts)]
    columns = [ColumnBuilder(kind, 0) for kind in types.values()]
    for count, table in enumerate(in_threads(parse, pieces)):
        for column, parsed in zip(columns, table.columns, strict=True):
            # The other pieces hold about as many rows, and a fifth to spare saves growing the array.
            column.expected = len(table) if len(pieces) == 1 else int(1.2 * len(table) * len(pieces))
            column.add(*parsed.chunks)
        if count % 16 == 15:
            _release(data)
    _release(data)
    return [column.whole() for column in columns]


def _release(data: Content) -> None:
    """Let go of the pages of a mapped file that have been parsed, so that they do not add to the memory in use."""
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED)


def _type(role: str | None, cell: str, place: int) -> pa.DataType:
    if re.fullmatch(r"\d{4}-\d\d-\d\d", cell) and role not in TEXT_ROLES:
        return pa.date32()
    if role in TEXT_ROLES or role in DATE_ROLES or (role is None and place == 0):
        return WORDS
    return pa.float64() if re.fullmatch(r"(?i)[-+\d.,e]*|null|nan?", cell) else WORDS


def _misquoted(body: bytes, rows: int, separator: str) -> bool:
    """Whether pyarrow may have misread quotes: a stray one swallows lines, and one after a space is kept as text."""
    lines = max(body.count(b"\n"), body.count(b"\r")) + (body[-1:] not in b"\r\n")
    return lines != rows or body.count(b'"') % 2 == 1 or f'{separator} "'.encode() in body


def _regular(body: bytes, head: Header, origin: Origin, roles: list[str | None]) -> bytes:
    """Rewrite ragged or oddly quoted rows as tab-separated lines as wide as the header, or refuse one by its row."""
    width, out, row = len(head.names), io.StringIO(), -1
    needed = max(place for place, header in enumerate(head.names) if header) + 1
    # Actions and spells are often typed without their empty last cells. A short row of prices has lost one.
    least = 2 if "start" in roles else 3 if "kind" in roles and not PRICE_ROLES & set(roles) else needed
    lines = io.StringIO(body.decode(), newline="")
    try:
        for row, cells in enumerate(csv.reader(lines, delimiter=head.separator, skipinitialspace=True, strict=True)):
            short = len(cells) < least and any(map(str.strip, cells)) and not _lacks_volume(cells, roles[:needed])
            if short or any(map(str.strip, cells[width:])):
                raise origin.error(row, f"{len(cells)} cells, but the header has {width}")
            out.write("\t".join(cell.translate(_FLAT) for cell in [*cells, *[""] * width][:width]) + "\n")
    except csv.Error as error:
        raise origin.error(row + 1, f"a quote is out of place, or a cell too long ({error})") from None
    return out.getvalue().encode()


def _lacks_volume(cells: list[str], roles: list[str | None]) -> bool:
    """Whether a row ends in two prices, where a volume should follow. Stooq leaves out one that it does not know."""
    try:
        return roles[len(cells) :] == ["volume"] and 0.7 < float(cells[-1]) / float(cells[-2]) < 1.4
    except (ValueError, IndexError, ZeroDivisionError):
        return False
