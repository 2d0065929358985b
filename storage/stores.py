"""Finished runs read back as columns, the same from memory as from a database."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nextopen.storage.batches import BULK, COLUMNS, NO_ASSET
from nextopen.storage.reader import reading
from nextopen.storage.recorders import MemoryRecorder
from nextopen.storage.runs import read_runs
from nextopen.support.errors import StorageError

if TYPE_CHECKING:
    from nextopen.storage.database import Database

Columns = dict[str, np.ndarray]  # `day` (since 1970), `listing` if the view has assets, then the view's own
Directory = tuple[list[str | None], list[str | None]]  # each listing's symbol and asset; the last is for none


def _names(view: str) -> list[str]:
    return ["day", *([] if view in NO_ASSET else ["listing"]), *COLUMNS[view]]


def _transpose(view: str, rows: Sequence[tuple[Any, ...]]) -> Columns:
    kinds = {name: COLUMNS[view].get(name, int) for name in _names(view)}
    columns = list(zip(*rows, strict=True)) or [()] * len(kinds)
    return {
        name: np.array(column, kind if kind in (int, float) else object)
        for (name, kind), column in zip(kinds.items(), columns, strict=True)
    }


class DatabaseStore:
    def __init__(self, path: Path | str, names: Sequence[str] | None = None) -> None:
        self.path = Path(path).absolute()
        with reading(path) as connection:
            found = {run.run: run for run in read_runs(connection)}
        for name in names or ():
            if name not in found:
                raise StorageError(f"there is no run {name!r} in {path}; `nextopen runs` lists them")
        self.runs = list(found.values()) if names is None else [found[name] for name in dict.fromkeys(names)]

    def connection(self, with_bulk: bool = True) -> AbstractContextManager[sqlite3.Connection]:
        return reading(self.path)

    def columns(self, view: str, position: int) -> Columns:
        names = _names(view)
        with reading(self.path) as connection:
            query = f"SELECT {', '.join(names)} FROM {view}_rows WHERE run_id = ? ORDER BY day"
            cursor = connection.execute(query, (self.runs[position].id,))
            if view not in BULK:
                return _transpose(view, cursor.fetchall())
            table = np.fromiter(chain.from_iterable(cursor), np.float64).reshape(-1, len(names))
        return {name: table[:, k].astype(COLUMNS[view].get(name, int)) for k, name in enumerate(names)}

    def count(self, view: str, position: int) -> int:
        with reading(self.path) as connection:
            query = f"SELECT count(*) FROM {view}_rows WHERE run_id = ?"
            return int(connection.execute(query, (self.runs[position].id,)).fetchone()[0])

    def directory(self) -> Directory:
        with reading(self.path) as connection:
            found = {row[0]: row[1:] for row in connection.execute("SELECT id, symbol, asset FROM listings")}
        rows = [found.get(listing, (None, None)) for listing in range(max(found, default=0) + 2)]
        return [symbol for symbol, _ in rows], [asset for _, asset in rows]


class MemoryStore:
    def __init__(self, recorder: MemoryRecorder) -> None:
        # Copies, so that results taken in the middle of a replay stay as they were.
        self.runs, self._batches = list(recorder.runs), [list(batches) for batches in recorder.batches]
        self._copies: dict[bool, Database] = {}

    @contextmanager
    def connection(self, with_bulk: bool = True) -> Iterator[sqlite3.Connection]:
        """The same views as on disk. Copying millions of fills takes a moment, so only if they are wanted."""
        from nextopen.storage.database import Database

        if with_bulk not in self._copies:
            database = Database(None)
            self.copy_to(database, with_bulk)
            self._copies[with_bulk] = database
        yield self._copies[with_bulk].driver

    def copy_to(self, database: Database, with_bulk: bool = True) -> list[str]:
        with database.transaction() as connection:
            added = database.add_runs(connection, [replace(run, last_day=None) for run in self.runs])
            for (run_id, _), run, batches in zip(added, self.runs, self._batches, strict=True):
                for batch in batches:
                    blocks = batch.blocks if with_bulk else batch.blocks | {"fills": [], "targets": []}
                    database.write(connection, run_id, replace(batch, blocks=blocks))
                database.update_run(connection, run_id, status=run.status, message=run.message)
        return [name for _, name in added]

    def columns(self, view: str, position: int) -> Columns:
        parts, batches = [_transpose(view, [])], self._batches[position]
        for batch in batches:
            if view in BULK:
                days, listings, values = batch.bulk(view)
                part = {"day": days, "listing": listings}
                part |= {name: values[:, k].astype(kind) for k, (name, kind) in enumerate(COLUMNS[view].items())}
                if view == "positions" and batch is not batches[-1]:
                    part = {name: column[days < batch.last_day] for name, column in part.items()}
            else:
                part = _transpose(view, batch.rows[view])
                if "listing" in part:
                    part["listing"] = batch.listings(part["listing"], part["day"])
            parts.append(part | {"day": batch.dates.view(np.int64)[part["day"]]})
        return parts[1] if len(parts) == 2 else {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}

    def count(self, view: str, position: int) -> int:
        return sum(len(batch.rows[view]) for batch in self._batches[position])

    def directory(self) -> Directory:
        assets = next((batch.assets for batches in self._batches for batch in batches), None)
        named = [(listing.symbol, assets.keys[listing.asset]) for listing in assets.listings] if assets else []
        return [*(symbol for symbol, _ in named), None], [*(key for _, key in named), None]
