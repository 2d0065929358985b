"""Finding the tables in a user's sources: paths, folders, archives and frames."""

from __future__ import annotations

import bz2
import gzip
import io
import json
import lzma
import mmap
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import pyarrow as pa

from nextopen.feeds.folder import recover
from nextopen.feeds.formats.columnar import read_frame, read_parquet
from nextopen.feeds.formats.delimited import read_delimited
from nextopen.feeds.formats.documents import read_json, read_workbook
from nextopen.feeds.formats.header import Content
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.layouts.lean import lean_securities, read_security
from nextopen.feeds.manifest import MANIFEST, parse_about
from nextopen.feeds.names import GIVEN_SYMBOL, TABLES
from nextopen.feeds.options import Options
from nextopen.feeds.rows import in_threads
from nextopen.market.dataset import About, Basis, Origin
from nextopen.support.errors import DataError

MAX_BYTES = 4 * 2**30  # of one text file, unpacked
MAP_FROM = 2**22  # bytes, from which a file is mapped instead of read
MAX_FILES = 100_000
_UNPACK: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_ENDING = re.compile(r"(?i)(?:\.(csv|tsv|txt|json|parquet|pq|feather|xlsx|xlsm|xls|zip))?(?:\.(gz|bz2|xz))?$")
# What the libraries raise for a file that is cut short, encrypted or not what its name says.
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


def _is_table(name: str) -> bool:
    return any(_parts(name)[1:])


class BrokenFile(NamedTuple):
    """A file that could not be read, which need not stop the others from being read."""

    name: str
    label: str
    error: DataError


@dataclass
class SourceReader:
    """Opens a user's sources as sheets, and keeps the notes and the manifest that it meets on the way.

    A file that cannot be read is refused. With `goes_on` it is put in `broken` instead, which the caller must look at.
    """

    options: Options
    goes_on: bool = False
    notes: list[str] = field(default_factory=list)
    broken: list[BrokenFile] = field(default_factory=list)
    about: About | None = None  # from a dataset.toml
    checked: set[str] = field(default_factory=set)  # the files that `write_dataset` wrote
    bases: dict[str, Basis] = field(default_factory=dict)  # for each file that a manifest describes

    def sheets(self, source: Any, label: str = "") -> Iterator[Sheet]:
        if isinstance(source, str | os.PathLike):
            yield from self._path(Path(source).expanduser(), label)
        elif isinstance(source, Mapping):
            for key, part in source.items():
                if part is not None:
                    name = str(key)
                    yield from self.sheets(part, name if name in TABLES else GIVEN_SYMBOL + name)
        elif isinstance(source, list | tuple):
            for part in source:
                yield from self.sheets(part, label)
        elif isinstance(source, pa.Table) or hasattr(source, "reset_index"):
            yield read_frame(source, label, self.options)
        else:
            raise DataError(f"cannot read a {type(source).__name__}: give paths, pandas frames, or a dict of them")

    def _path(self, path: Path, label: str) -> Iterator[Sheet]:
        try:
            path = recover(path)
            if securities := lean_securities(path):
                for market, name in securities:
                    sheets = read_security(market, name, self.notes)
                    yield from self._whole(f"{market}/daily/{name}.zip", GIVEN_SYMBOL + name.upper(), sheets)
                return
            if not path.is_dir():
                label = label or _parts(path.name)[0]
                sheets = self._file(str(path), label, _opener(path))
                yield from self._whole(str(path), label, sheets) if path.exists() else sheets
                return
            found = [file for file in path.iterdir() if file.is_file()]
            if not any(_parts(file.name)[0].lower() == "bars" for file in found):
                found = _walk(path)
            yield from self._folder(str(path), {f.relative_to(path).as_posix(): _opener(f) for f in found})
        except (OSError, ValueError) as error:
            raise DataError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None

    def _folder(self, folder: str, files: Mapping[str, Opener]) -> Iterator[Sheet]:
        visible = self._visible(folder, files)
        names, is_dataset = self._tables_among(folder, visible)
        for name in visible:
            if PurePosixPath(name).name == MANIFEST:
                with files[name]() as file:
                    self.about = parse_about(file.read(2**26), f"{folder}/{name}")
                self.checked |= {f"{folder}/{name}" for name in names if name.endswith(".parquet")}
                self.bases |= {f"{folder}/{name}": self.about.basis for name in names}

        def read(name: str) -> tuple[list[Sheet], SourceReader]:
            label = PurePosixPath(_parts(name)[0]).name.lower() if is_dataset else _parts(name)[0]
            own = replace(self, notes=[], broken=[]) if many_texts else self  # This keeps the order of the files.
            return own._whole(f"{folder}/{name}", label, own._file(f"{folder}/{name}", label, files[name])), own

        many_texts = len(names) > len(TABLES) and all(_parts(name)[1] in ("csv", "tsv", "txt") for name in names)
        for sheets, own in in_threads(read, names, many_texts):
            if many_texts:
                self.notes += own.notes
                self.broken += own.broken
            yield from sheets

    def _visible(self, folder: str, names: Iterable[str]) -> list[str]:
        """Without hidden files, and without a dataset that an earlier import wrote inside the folder of its sources."""
        visible = [name for name in sorted(names) if not re.search(r"(?i)(^|/)([.~]|__MACOSX|readme|licen[sc]e)", name)]
        inner = tuple(name.removesuffix(MANIFEST) for name in visible if name.endswith(f"/{MANIFEST}"))
        outside = [name for name in visible if not name.startswith(inner)]
        if not inner or not any(map(_is_table, outside)):
            return visible
        self.notes.append(f"{folder}: did not read the dataset inside it, {inner[0]}.")
        return outside

    def _tables_among(self, folder: str, visible: list[str]) -> tuple[list[str], bool]:
        """The files to read, and whether they are a dataset's own tables."""
        names = list(filter(_is_table, visible))
        if len(names) > MAX_FILES:
            raise DataError(f"{folder} holds more than {MAX_FILES:,} files")
        if not names:
            raise DataError(f"{folder} holds no table: no CSV, Parquet or workbook file")
        stems = {name: PurePosixPath(_parts(name)[0]).name.lower() for name in names}
        homes = {str(PurePosixPath(name).parent) for name in names if stems[name] == "bars"}
        if len(homes) != 1 or not all(PurePosixPath(name).is_relative_to(*homes) for name in names):
            return names, False
        # A dataset's folder may hold other things, such as a file of target weights.
        if others := [name for name in names if stems[name] not in TABLES]:
            self.notes.append(f"{folder}: not a table of the dataset, so not read: {', '.join(others[:5])}.")
        if twice := [table for table in TABLES if list(stems.values()).count(table) > 1]:
            raise DataError(f"{folder} has two files for the table {twice[0]}: remove one")
        return [name for name in names if stems[name] in TABLES], True

    def _whole(self, name: str, label: str, sheets: Iterator[Sheet]) -> list[Sheet]:
        """All of a file's sheets or, if it cannot be read, none."""
        try:
            return list(sheets)
        except DataError as error:
            if not self.goes_on:
                raise
            self.broken.append(BrokenFile(name, label, error))
            return []

    def _file(self, name: str, label: str, opener: Opener) -> Iterator[Sheet]:
        _, form, packing = _parts(name)
        try:
            with opener() as file:
                if form == "csv" and not packing and _is_workbook(file):
                    form = "xlsx"
                if form == "zip":
                    yield from self._archive(file, name)
                elif form in ("parquet", "pq"):
                    yield read_parquet(name if os.path.isfile(name) else file, name, label)
                elif form == "feather":
                    table = pa.ipc.open_file(file).read_all()
                    yield replace(read_frame(table, label, self.options), origin=Origin(name))
                elif form in ("xlsx", "xlsm"):
                    yield from read_workbook(file, name, label, self.options, self.notes)
                elif form == "xls":
                    raise DataError(f"{name} is in Excel's old format: save it as .xlsx or .csv")
                elif form == "json":
                    yield from self._json(bytes(_content(file, name, packing)), name, label)
                else:
                    yield from read_delimited(_content(file, name, packing), name, label, self.options, self.notes)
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

    def _json(self, content: bytes, name: str, label: str) -> list[Sheet]:
        try:
            document = json.loads(content)
        except ValueError as error:
            raise DataError(f"{name} is not JSON: {error}") from None
        if isinstance(document, dict) and "facts" in document:
            return [_company_facts(document, name, self.options.symbol_of(label))]
        return read_json(document, name, label, self.options, self.notes)


def file_on_disk(name: str) -> Path | None:
    """The file that holds the rows which an `Origin` calls `name`. None if they came from a frame, or it is gone.

    Such a name is a path as the user gave it, followed by `/member` inside a zip and by `, sheet Title` in a workbook.
    """
    ends = [found.start() for found in re.finditer(r"/|, sheet |$", name)]
    return next((Path(name[:end]) for end in reversed(ends) if os.path.isfile(name[:end])), None)


def _is_workbook(file: IO[bytes]) -> bool:
    """Some sites serve a workbook under a name that ends in `.csv`."""
    start = file.read(4)
    file.seek(0)
    return start == b"PK\x03\x04"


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


def _company_facts(document: dict[str, Any], name: str, symbol: str) -> Sheet:
    from nextopen.feeds.layouts.edgar_facts import facts_table

    table = facts_table(document, symbol, name)
    columns = [table.date, table.symbol, *table.values.values()]
    return Sheet(["date", "symbol", *table.values], columns, table.origin, "characteristics")
