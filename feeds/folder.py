"""Writing a dataset's folder, all or nothing."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from nextopen.feeds.formats.arrow import to_arrow
from nextopen.feeds.manifest import MANIFEST, manifest_text, parse_about
from nextopen.feeds.names import TABLES
from nextopen.market.dataset import About, Dataset
from nextopen.market.tables import flat_columns
from nextopen.support.errors import DataError

ROW_GROUP = 2**18  # rows; a group this small is decoded in the processor's cache


def write_dataset(
    dataset: Dataset, folder: str | os.PathLike[str], approve: Callable[[], object] = lambda: None
) -> Path:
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
    """An empty folder on the target's disk. Drafts that killed writers left, whose locks are free, are deleted."""
    from filelock import FileLock

    prefix = f".{target.name}.draft-"
    target.parent.mkdir(parents=True, exist_ok=True)
    for lock in target.parent.glob(f"{glob.escape(prefix)}*/lock"):
        with suppress(OSError), FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent)
    with TemporaryDirectory(prefix=prefix, dir=target.parent) as scratch, FileLock(Path(scratch, "lock")):
        Path(scratch, "dataset").mkdir()
        yield Path(scratch, "dataset")


def check_replaceable(folder: Path) -> About | None:
    """Refuse a folder that is neither empty nor a dataset from `write_dataset`. Return the manifest, if it has one."""
    if not (folder := recover(folder)).exists():
        return None
    if not folder.is_dir():
        raise DataError(f"{folder} is a file: name a folder for the dataset")
    found = {path.name for path in folder.iterdir()} - {".DS_Store"}
    ours = {MANIFEST, *(f"{table}.parquet" for table in TABLES)} if MANIFEST in found else set()
    if others := sorted(found - ours):
        raise DataError(f"{folder} holds files that Nextopen did not write, such as {others[0]}: name a new folder")
    return parse_about((folder / MANIFEST).read_bytes(), str(folder / MANIFEST)) if found else None


def _write_files(dataset: Dataset, folder: Path) -> None:
    for name in TABLES:
        if (table := getattr(dataset, name)) is not None:
            arrays = {key: to_arrow(column) for key, column in flat_columns(table).items()}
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
    (folder / MANIFEST).write_bytes(manifest_text(dataset.about).encode())
    for path in folder.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _publish(draft: Path, target: Path) -> None:
    """Replace the folder by two renames. Between them, the old dataset is under the name that `recover` looks for."""
    previous = _previous(target)
    if target.exists():
        shutil.copymode(target, draft)
        shutil.rmtree(previous, ignore_errors=True)
        target.rename(previous)
    try:
        draft.rename(target)
    except OSError:
        with suppress(OSError):
            previous.rename(target)
        raise
    # The old dataset is deleted with the draft's scratch folder, so that no half-deleted copy can be recovered.
    with suppress(FileNotFoundError):
        previous.rename(draft)


def _previous(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.previous")


def recover(path: Path) -> Path:
    """Where to read a dataset: its own folder or, if a writer was killed between its two renames, the old copy."""
    if path.exists():
        return path
    resolved = path.resolve()  # Writers follow links.
    return _previous(resolved) if resolved.name and _previous(resolved).is_dir() else path
