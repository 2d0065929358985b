"""A dataset's folder: its `dataset.toml`, and writing it all or nothing."""

from __future__ import annotations

import ctypes
import glob
import os
import shutil
import sys
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nextopen.feeds.formats.arrow import to_arrow
from nextopen.market.dataset import About, Dataset
from nextopen.support.errors import DataError

FORMAT = 1
MANIFEST = "dataset.toml"
TABLES = ("bars", "actions", "members", "characteristics")
ROW_GROUP = 2**18  # small enough that a reader decodes into memory that it has just used


def parse_about(content: bytes, file: str) -> About:
    try:
        stored = tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise DataError(f"{file}: {error}") from None

    def setting(key: str, default: Any) -> Any:
        value = stored.pop(key, default)
        if type(value) is not type(default):
            raise DataError(f"{file}: {key} must be written like {default!r}, not {value!r}")
        return value

    if (version := setting("format", FORMAT)) > FORMAT:
        raise DataError(f"{file}: format {version} is newer than this Nextopen reads ({FORMAT}); upgrade Nextopen")
    about = About(
        source=setting("source", ""),
        calendar=setting("calendar", About.calendar),
        closures=tuple(map(str, setting("closures", []))),
        synthetic=setting("synthetic", False),
        notes=tuple(map(str, setting("notes", []))),
    )
    return replace(about, extra=stored)


def write_dataset(dataset: Dataset, folder: str | os.PathLike[str], approve: Callable[[], object] = bool) -> Path:
    """Write Parquet tables and `dataset.toml`. The folder then holds the old dataset or the new, never a mix.

    `approve` is called before the hidden draft takes the folder's place, and may raise.
    """
    target = Path(folder).expanduser().resolve()
    try:
        check_replaceable(target)
        if target == Path.cwd():
            raise DataError("a dataset replaces its folder, so it cannot go in the working folder: name a new one")
        with _draft(target) as draft:
            _write_files(dataset, draft)
            approve()
            _publish(draft, target)
    except OSError as error:
        raise DataError(f"cannot write {folder}: {error.strerror or error}") from None
    return Path(folder)


@contextmanager
def _draft(target: Path) -> Iterator[Path]:
    """An empty folder on the target's disk. A draft whose lock is free was left by a killed writer, and goes."""
    from filelock import FileLock

    prefix = f".{target.name}.draft-"
    target.parent.mkdir(parents=True, exist_ok=True)
    for lock in target.parent.glob(f"{glob.escape(prefix)}*/lock"):
        with suppress(OSError), FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent)
    with TemporaryDirectory(prefix=prefix, dir=target.parent) as scratch, FileLock(Path(scratch, "lock")):
        Path(scratch, "dataset").mkdir()
        yield Path(scratch, "dataset")


def check_replaceable(folder: Path) -> None:
    """Only an empty folder, or a dataset that `write_dataset` made, may be replaced."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise DataError(f"{folder} is a file: name a folder for the dataset")
    found = {path.name for path in folder.iterdir()} - {".DS_Store"}
    ours = {MANIFEST, *(f"{table}.parquet" for table in TABLES)} if MANIFEST in found else set()
    if others := sorted(found - ours):
        raise DataError(f"{folder} holds files that Nextopen did not write, such as {others[0]}: name a new folder")
    if found:
        parse_about((folder / MANIFEST).read_bytes(), str(folder / MANIFEST))


def _write_files(dataset: Dataset, folder: Path) -> None:
    import tomli_w

    for name in TABLES:
        if (table := getattr(dataset, name)) is not None:
            columns = {field.name: getattr(table, field.name) for field in fields(table) if field.name != "origin"}
            columns |= columns.pop("values", {})
            arrays = {key: to_arrow(column) for key, column in columns.items() if column is not None}
            schema = pa.schema(pa.field(key, array.type, array.null_count > 0) for key, array in arrays.items())
            # Prices hardly compress, and plain ones load several times faster.
            pq.write_table(
                pa.Table.from_arrays(list(arrays.values()), schema=schema),
                folder / f"{name}.parquet",
                row_group_size=ROW_GROUP,
                compression={key: "none" if array.type == pa.float64() else "snappy" for key, array in arrays.items()},
                use_dictionary=[key for key, array in arrays.items() if pa.types.is_dictionary(array.type)],
                write_statistics=False,
                write_batch_size=ROW_GROUP,
            )
    about = dataset.about
    manifest = {"format": FORMAT, "source": about.source, "calendar": about.calendar, "closures": about.closures}
    manifest |= {"synthetic": about.synthetic, "notes": about.notes} | about.extra
    (folder / MANIFEST).write_bytes(tomli_w.dumps(manifest).encode())
    for path in folder.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _publish(draft: Path, target: Path) -> None:
    previous = _previous(target)
    if target.exists():
        shutil.copymode(target, draft)
        if _exchange(draft, target):
            return
        # Two renames. A kill between them leaves the old dataset under a name that `recover` knows.
        shutil.rmtree(previous, ignore_errors=True)
        target.rename(previous)
    draft.rename(target)
    shutil.rmtree(previous, ignore_errors=True)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    paths, here, swap = (os.fsencode(one), os.fsencode(other)), -100, 2
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "renameat2"):
        return libc.renameat2(here, paths[0], here, paths[1], swap) == 0
    return sys.platform == "darwin" and ctypes.CDLL(None).renamex_np(*paths, swap) == 0


def _previous(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.previous")


def recover(path: Path) -> Path:
    """Where to read a dataset whose replacement was cut short."""
    return _previous(path) if not path.exists() and path.name and _previous(path).is_dir() else path
