"""From paths, archives, workbooks and frames to sheets."""

from __future__ import annotations

import bz2
import csv
import gzip
import io
import json
import lzma
import mmap
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from nextopen.feeds.folder import MANIFEST, TABLES, parse_about, recover
from nextopen.feeds.formats.arrow import Column, from_arrow
from nextopen.feeds.formats.delimited import read_delimited
from nextopen.feeds.formats.head import Content, EmptyFile
from nextopen.feeds.formats.names import PRICE_ROLES
from nextopen.feeds.formats.options import Options
from nextopen.feeds.formats.rows import Sheet, in_threads
from nextopen.market.checks import MAX_BARS
from nextopen.market.dataset import About, Origin
from nextopen.support.errors import DataError

MAX_BYTES = 4 * 2**30  # of one text file, unpacked
MAX_WORKBOOK_BYTES = 2**30
MAP_FROM = 2**22  # bytes, from which a file is mapped instead of read
MAX_CELLS = 100_000_000  # of a worksheet or a JSON file
MANY_ROWS = 100_000  # enough to repay starting threads
MAX_FILES = 100_000
_UNPACK: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_ENDING = re.compile(r"(?i)(?:\.(csv|tsv|txt|json|parquet|pq|feather|xlsx|xlsm|xls|zip))?(?:\.(gz|bz2|xz))?$")
_DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
    UnicodeError,
    RuntimeError,
)
Opener = Callable[[], IO[bytes]]


def _parts(name: str) -> tuple[str, str, str]:
    """A file name's stem, format and compression."""
    found = _ENDING.search(name)
    assert found  # the pattern also matches nothing
    return name[: found.start()], (found[1] or "").lower(), (found[2] or "").lower()


@dataclass
class Collector:
    """Opens sources and keeps what it learns on the way."""

    options: Options
    lean: bool = False
    notes: list[str] = field(default_factory=list)
    about: About | None = None  # from a dataset.toml
    checked: set[str] = field(default_factory=set)  # the files that `write_dataset` wrote

    def sheets(self, source: Any, label: str = "") -> Iterator[Sheet]:
        if isinstance(source, str | os.PathLike):
            yield from self._path(Path(source).expanduser(), label)
        elif isinstance(source, Mapping):
            for key, part in source.items():
                if part is not None:
                    name = str(key)
                    yield from self.sheets(part, name if name in TABLES else f"={name}")
        elif isinstance(source, list | tuple):
            for part in source:
                yield from self.sheets(part, label)
        elif isinstance(source, pa.Table) or hasattr(source, "reset_index"):
            yield _frame(source, label, self.options)
        else:
            raise DataError(f"cannot read a {type(source).__name__}: give paths, pandas frames, or a dict of them")

    def _path(self, path: Path, label: str) -> Iterator[Sheet]:
        try:
            path = recover(path)
            if not path.is_dir():
                yield from self._file(str(path), label or _parts(path.name)[0], _opener(path))
                return
            found = [file for file in path.iterdir() if file.is_file()]
            if not any(_parts(file.name)[0].lower() == "bars" for file in found):
                found = _walk(path)
            yield from self._folder(str(path), {f.relative_to(path).as_posix(): _opener(f) for f in found})
        except (OSError, ValueError) as error:
            raise DataError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None

    def _folder(self, folder: str, files: Mapping[str, Opener]) -> Iterator[Sheet]:
        visible = [name for name in sorted(files) if not re.search(r"(?i)(^|/)([.~]|__MACOSX|readme|licen[sc]e)", name)]
        # An earlier import may lie among its own sources.
        inner = tuple(name.removesuffix(MANIFEST) for name in visible if name.endswith(f"/{MANIFEST}"))
        if any(not name.startswith(inner) and any(_parts(name)[1:]) for name in visible) and inner:
            visible = [name for name in visible if not name.startswith(inner)]
            self.notes.append(f"{folder}: did not read the dataset inside it, {inner[0]}.")
        names = [name for name in visible if any(_parts(name)[1:])]
        stems = [PurePosixPath(_parts(name)[0]).name.lower() for name in names]
        if len(names) > MAX_FILES:
            raise DataError(f"{folder} holds more than {MAX_FILES:,} files")
        if not names:
            raise DataError(f"{folder} holds no table: no CSV, Parquet or workbook file")
        homes = {str(PurePosixPath(name).parent) for name, stem in zip(names, stems, strict=True) if stem == "bars"}
        is_dataset = len(homes) == 1 and all(PurePosixPath(name).is_relative_to(*homes) for name in names)
        if is_dataset:
            # A dataset's folder may hold other things, such as a file of target weights.
            if others := [name for name, stem in zip(names, stems, strict=True) if stem not in TABLES]:
                self.notes.append(f"{folder}: not a table of the dataset, so not read: {', '.join(others[:5])}.")
            if twice := [table for table in TABLES if stems.count(table) > 1]:
                raise DataError(f"{folder} has two files for the table {twice[0]}: remove one")
            names = [name for name in names if name not in others]
        for name in visible:
            if PurePosixPath(name).name == MANIFEST:
                with files[name]() as file:
                    self.about = parse_about(file.read(2**26), f"{folder}/{name}")
                self.checked |= {f"{folder}/{name}" for name in names if name.endswith(".parquet")}

        def read(name: str) -> tuple[list[Sheet], list[str]]:
            label = PurePosixPath(_parts(name)[0]).name.lower() if is_dataset else _parts(name)[0]
            own = replace(self, notes=[]) if many_texts else self  # so that notes keep the order of the files
            try:
                return list(own._file(f"{folder}/{name}", label, files[name])), own.notes if many_texts else []
            except EmptyFile:
                if is_dataset or len(names) == 1:
                    raise
                return [], [f"{folder}/{name}: empty, so not read."]  # bulk downloads hold some

        many_texts = len(names) > len(TABLES) and all(_parts(name)[1] in ("csv", "tsv", "txt") for name in names)
        for sheets, notes in in_threads(read, names, many_texts):
            self.notes += notes
            yield from sheets

    def _file(self, name: str, label: str, opener: Opener) -> Iterator[Sheet]:
        _, form, packing = _parts(name)
        skip = {"high", "low"} if self.lean and label == "bars" else set()
        try:
            with opener() as file:
                if form == "zip":
                    yield from self._archive(file, name)
                elif form in ("parquet", "pq"):
                    yield _parquet(name if os.path.isfile(name) else file, name, label, skip)
                elif form == "feather":
                    yield replace(_frame(pa.ipc.open_file(file).read_all(), label, self.options), origin=Origin(name))
                elif form in ("xlsx", "xlsm"):
                    yield from self._workbook(file, name, label)
                elif form == "xls":
                    raise DataError(f"{name} is in Excel's old format: save it as .xlsx or .csv")
                elif form == "json":
                    yield from self._json(bytes(_content(file, name, packing)), name, label)
                else:
                    yield from read_delimited(
                        _content(file, name, packing), name, label, self.options, skip, self.notes
                    )
        except _DAMAGE as error:
            raise DataError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None

    def _archive(self, file: IO[bytes], name: str) -> Iterator[Sheet]:
        if len(re.findall(r"(?i)\.zip(?:/|$)", name)) > 2:
            raise DataError(f"{name}: archives are nested too deeply")
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise DataError(f"{name} unpacks to more than {MAX_BYTES >> 30} GB: unpack it first")
            yield from self._folder(name, {member.filename: partial(archive.open, member) for member in members})

    def _workbook(self, file: IO[bytes], name: str, label: str) -> Iterator[Sheet]:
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
        wanted = (self.options.table or "").lower()
        chosen = [title for title in pages if title.lower() == wanted] or [t for t in pages if wanted in t.lower()]
        tables = [t for t in chosen if any(sum(cell != "" for cell in row) > 1 for row in pages[t])]
        tables = [title for title in tables if wanted or not re.fullmatch(r"(?i)read ?me|notes?|about|info", title)]
        if not tables:
            raise DataError(f"{name} has no table{wanted and f' named {wanted!r}'} among its sheets {list(pages)}")
        if others := [title for title in pages if title not in tables and pages[title]]:
            self.notes.append(f"{name}: did not read the sheets {', '.join(others)}.")
        for title in tables:
            # One sheet is known by its file, unless its name is plainly a ticker.
            own = len(tables) > 1 or title.isupper()
            yield from self._grid(
                pages[title], f"{name}, sheet {title}", f"{label}/{title}" if own else f"{title}/{label}"
            )

    def _json(self, content: bytes, name: str, label: str) -> Iterator[Sheet]:
        try:
            document = json.loads(content)
        except ValueError as error:
            raise DataError(f"{name} is not JSON: {error}") from None
        if isinstance(document, dict) and len(lists := list(filter(_is_records, document.values()))) == 1:
            # Services wrap their records, and name the symbol once.
            symbol = document.get("symbol") or document.get("ticker")
            label = f"={symbol}" if symbol and not self.options.symbol and label[:1] != "=" else label
            document = lists[0]
        if isinstance(document, dict) and "facts" in document:
            yield _company_facts(document, name, self.options.symbol_of(label))
        elif _is_records(document):
            headers = list({key: None for record in document for key in record})
            _check_cells(len(headers) * len(document), name)
            yield from self._grid(
                [headers, *([record.get(key) for key in headers] for record in document)], name, label
            )
        else:
            raise DataError(
                f"{name} holds neither a list of records nor the SEC's company facts: {str(document)[:100]!r}"
            )

    def _grid(self, rows: Sequence[Sequence[Any]], name: str, label: str) -> list[Sheet]:
        """Cells go through the reader of text, which knows about titles and footnotes."""
        text, width = io.StringIO(), max(map(len, rows))
        _check_cells(width * len(rows), name)
        csv.writer(text).writerows([*row, *[""] * (width - len(row))] for row in rows)
        options = self.options.model_copy(update={"separator": ",", "encoding": None, "table": None})
        return read_delimited(text.getvalue().encode(), name, label, options, set(), self.notes)


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(record, dict) for record in value)


def _check_cells(count: int, name: str) -> None:
    if count > MAX_CELLS:
        raise DataError(f"{name} spans more than {MAX_CELLS:,} cells: save it as CSV or Parquet")


def _opener(path: Path) -> Opener:
    return lambda: path.open("rb")


def _walk(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names]
        if len(found) > MAX_FILES:
            raise DataError(f"{folder} holds more than {MAX_FILES:,} files")
    return found


def _content(file: IO[bytes], name: str, packing: str) -> Content:
    too_large = DataError(f"{name} holds more than {MAX_BYTES >> 30} GB of text: split it, or save it as Parquet")
    if not packing and os.path.isfile(name):
        if (size := os.path.getsize(name)) > MAX_BYTES:
            raise too_large
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size > MAP_FROM else file.read()
    stream, content = _UNPACK[packing](file) if packing else file, io.BytesIO()
    while content.write(stream.read(2**22)):
        if content.tell() > MAX_BYTES:
            raise too_large
    return content.getvalue()


def _cell(cell: Any) -> Any:
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))  # a symbol such as 0050
    return "" if cell.value is None else cell.value


def _parquet(source: Any, name: str, label: str, skip: set[str]) -> Sheet:
    with pq.ParquetFile(source, pre_buffer=False) as file:
        schema, size = file.schema_arrow, file.metadata.num_rows
        if size > MAX_BARS:
            raise DataError(f"{name} has more than {MAX_BARS:,} rows")
        if len((schema.pandas_metadata or {}).get("column_indexes", [])) > 1:
            return replace(_frame(file.read().to_pandas(), label, Options.of({})), origin=Origin(name))
        fields = [field for field in schema if field.name not in skip and not pa.types.is_nested(field.type)]

        def column(field: pa.Field) -> Column:
            # A reader is for one thread, and only a path can be opened again.
            with pq.ParquetFile(source, pre_buffer=False) if threaded else nullcontext(file) as own:
                groups = (own.read_row_group(k, [field.name], use_threads=False) for k in range(own.num_row_groups))
                return from_arrow((chunk for group in groups for chunk in group.column(0).chunks), field.type, size)

        threaded = isinstance(source, str) and size > MANY_ROWS and len(fields) < 50
        columns = list(in_threads(column, fields, threaded))
    headers = ["" if field.name.startswith("__index_level_") else field.name for field in fields]
    return Sheet(headers, columns, Origin(name), label)


def _frame(frame: Any, label: str, options: Options) -> Sheet:
    origin = Origin(f"the frame {label.lstrip('=')}".strip())
    if isinstance(frame, pa.Table):
        columns = [from_arrow(column.chunks, column.type, len(frame)) for column in frame.columns]
        return Sheet(frame.column_names, columns, origin, label or "frame")
    if frame.ndim == 1:
        frame = frame.to_frame("close" if label and frame.name is None else frame.name)
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels = [level for level in levels if level.name or level.dtype.kind != "i"]  # not a count of rows
    levels = [level for level in levels if level.name not in list(frame.columns)]
    columns = [_series(series) for series in (*levels, *(series for _, series in frame.items()))]
    index = [str(level.name or "") for level in levels]
    headers, tickers = [str(header) for header in frame.columns.get_level_values(0)], None
    if frame.columns.nlevels > 1:
        tickers = [str(header) for header in frame.columns.get_level_values(-1)]
        if sum(options.role(name) in PRICE_ROLES for name in tickers) > sum(
            options.role(name) in PRICE_ROLES for name in headers
        ):
            headers, tickers = tickers, headers
        headers = [header or ticker for header, ticker in zip(headers, tickers, strict=True)]
        tickers = index + tickers
    return Sheet(index + headers, columns, origin, label or "frame", tickers)


def _series(series: Any) -> Any:
    try:
        array = pa.array(series if series.dtype.kind in "fiubM" else series.astype("string"), from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise DataError(f"cannot read the frame's column {series.name!r}: {error}") from None
    return from_arrow(getattr(array, "chunks", [array]), array.type, len(array))


def _company_facts(document: dict[str, Any], name: str, symbol: str) -> Sheet:
    from nextopen.feeds.layouts.edgar_facts import facts_table

    table = facts_table(document, symbol, name)
    columns = [table.date, table.symbol, *table.values.values()]
    return Sheet(["date", "symbol", *table.values], columns, table.origin, "characteristics")
