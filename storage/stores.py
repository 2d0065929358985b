"""Finished runs read back as columns, the same from memory as from a database."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nextopen.storage.batches import BULK, COLUMNS, NO_ASSET, STRETCH_COLUMNS, Batch, Columns
from nextopen.storage.prices import BLOCK_COLUMNS, from_blocks, price_columns
from nextopen.storage.reader import reading
from nextopen.storage.recorders import MemoryRecorder
from nextopen.storage.runs import RunRecord, read_runs
from nextopen.support.errors import StorageError

if TYPE_CHECKING:
    from nextopen.storage.database import Database

# The symbol and the asset of each listing. Both lists end with None, which the listing -1 picks.
Directory = tuple[list[str | None], list[str | None]]
EVERY_DAY = range(-(2**31), 2**31)

# The types of the columns of each table that a store can give, after `day` and any `listing`.
_KINDS: dict[str, dict[str, type]] = {
    **COLUMNS,
    "stretch": STRETCH_COLUMNS,
    "price": {"open": float, "price": float, "has_close": int},
    "impact": {"cost": float, "measured": float},
}


def _names(view: str) -> list[str]:
    return ["day", *([] if view in (*NO_ASSET, "impact") else ["listing"]), *_KINDS[view]]


def _transpose(view: str, rows: Sequence[tuple[Any, ...]]) -> Columns:
    kinds = {name: _KINDS[view].get(name, int) for name in _names(view)}
    columns = list(zip(*rows, strict=True)) or [()] * len(kinds)
    return {
        name: np.array(column, kind if kind in (int, float) else object)
        for (name, kind), column in zip(kinds.items(), columns, strict=True)
    }


class DatabaseStore:
    """Some runs in a database. They are read afresh each time, since a replay or a paper account may add days."""

    def __init__(self, path: Path | str, names: Sequence[str] | None = None, keep_alive: object = None) -> None:
        """`keep_alive` is held for as long as the store, such as the temporary folder that has the database."""
        self.path, self._keep_alive = Path(path).absolute(), keep_alive
        self._frozen: tuple[sqlite3.Connection, list[RunRecord]] | None = None
        with reading(path) as connection:
            ids = dict(connection.execute("SELECT run, id FROM runs ORDER BY id"))
        for name in names or ():
            if name not in ids:
                raise StorageError(f"there is no run {name!r} in {path}; `nextopen runs` lists them")
        self.names: list[str] = list(ids if names is None else dict.fromkeys(names))
        self._ids: list[int] = [ids[name] for name in self.names]

    @property
    def runs(self) -> list[RunRecord]:
        if self._frozen:
            return self._frozen[1]
        with self.frozen() as store:
            return store.runs

    @contextmanager
    def frozen(self) -> Iterator[DatabaseStore]:
        """The same runs as they are at this moment, for work that reads more than once."""
        with self.connection() as connection:
            found = {run.id: run for run in read_runs(connection, self._ids)}
            for name, run_id in zip(self.names, self._ids, strict=True):
                if run_id not in found:
                    raise StorageError(f"the run {name!r} has been deleted from {self.path}")
            store = copy(self)
            store._frozen = connection, [found[run_id] for run_id in self._ids]
            yield store

    def connection(self, with_bulk: bool = True) -> AbstractContextManager[sqlite3.Connection]:
        return nullcontext(self._frozen[0]) if self._frozen else reading(self.path)

    def columns(self, view: str, position: int, days: range = EVERY_DAY) -> Columns:
        """A run's rows in a table of COLUMNS, or in `stretch`, `price` or `impact`. `days` count from 1970."""
        names, own = _names(view), f"run_id = :id AND day >= {days.start:d} AND day < {days.stop:d}"
        if view == "price":
            names = BLOCK_COLUMNS
            own = f"""dataset_id = (SELECT dataset_id FROM runs WHERE id = :id)
                      AND day IN (SELECT day FROM equity_rows WHERE {own})"""
        with self.connection() as connection:
            query = f"SELECT {', '.join(names)} FROM {view}_rows WHERE {own} ORDER BY day"
            cursor = connection.execute(query, {"id": self._ids[position]})
            if view not in (*BULK, "equity", "stretch", "price"):
                return _transpose(view, cursor.fetchall())
            table = np.fromiter(chain.from_iterable(cursor), np.float64).reshape(-1, len(names))
        if view == "price":
            return from_blocks(table)
        return {name: table[:, k].astype(_KINDS[view].get(name, int)) for k, name in enumerate(names)}

    def first_figures(self, position: int) -> dict[int, float]:
        """A run's equity as first booked, on the days since 1970 that have been worked out again since."""
        query = "SELECT day, equity FROM first_equity_rows WHERE run_id = ?"
        with self.connection() as connection:
            return dict(connection.execute(query, [self._ids[position]]))

    def count(self, view: str, position: int) -> int:
        with self.connection() as connection:
            query = f"SELECT count(*) FROM {view}_rows WHERE run_id = ?"
            return int(connection.execute(query, (self._ids[position],)).fetchone()[0])

    def directory(self) -> Directory:
        with self.connection() as connection:
            found = {row[0]: row[1:] for row in connection.execute("SELECT id, symbol, asset FROM listings")}
        rows = [found.get(listing, (None, None)) for listing in range(max(found, default=0) + 2)]
        return [symbol for symbol, _ in rows], [asset for _, asset in rows]


class MemoryStore:
    """The runs of a replay that was given no database, as they were when the store was made."""

    def __init__(self, recorder: MemoryRecorder) -> None:
        # Copies, so that results taken in the middle of a replay stay as they were.
        self.runs, self._batches = list(recorder.runs), [list(batches) for batches in recorder.batches]
        self.names = [run.run for run in self.runs]
        self._copies: dict[bool, Database] = {}

    def frozen(self) -> AbstractContextManager[MemoryStore]:
        return nullcontext(self)

    @contextmanager
    def connection(self, with_bulk: bool = True) -> Iterator[sqlite3.Connection]:
        """The same views as on disk. Millions of fills take a moment to copy, so they come only `with_bulk`."""
        from nextopen.storage.database import Database

        if with_bulk not in self._copies:
            database = Database(None)
            self.copy_to(database, with_bulk)
            self._copies[with_bulk] = database
        yield self._copies[with_bulk].driver

    def copy_to(self, database: Database, with_bulk: bool = True) -> list[str]:
        from nextopen.storage.writer import ReadyBatch

        with database.transaction() as connection:
            added = database.add_runs(connection, [replace(run, last_day=None) for run in self.runs])
            for (run_id, _), run, batches in zip(added, self.runs, self._batches, strict=True):
                for batch in batches:
                    database.write(connection, run_id, ReadyBatch(batch, with_bulk))
                database.update_run(connection, run_id, status=run.status, message=run.message)
        return [name for _, name in added]

    def columns(self, view: str, position: int, days: range = EVERY_DAY) -> Columns:
        columns = self._all_columns(view, position)
        if days == EVERY_DAY:
            return columns
        is_wanted = (days.start <= columns["day"]) & (columns["day"] < days.stop)
        return {name: column[is_wanted] for name, column in columns.items()}

    def _all_columns(self, view: str, position: int) -> Columns:
        parts, batches = [_transpose(view, [])], self._batches[position]
        if view not in COLUMNS:
            return _joined(parts + list(_derived(view, batches)))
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
        return _joined(parts)

    def first_figures(self, position: int) -> dict[int, float]:
        return {}  # Only paper accounts are corrected.

    def count(self, view: str, position: int) -> int:
        return sum(len(batch.rows[view]) for batch in self._batches[position])

    def directory(self) -> Directory:
        assets = next((batch.assets for batches in self._batches for batch in batches), None)
        named = [(listing.symbol, assets.keys[listing.asset]) for listing in assets.listings] if assets else []
        return [*(symbol for symbol, _ in named), None], [*(key for _, key in named), None]


def _derived(table: str, batches: list[Batch]) -> Iterator[Columns]:
    """What storing the batches would put in a table beyond COLUMNS, with the market's own numbers for listings."""
    from nextopen.storage.impact import impact_columns
    from nextopen.storage.tracing import POSITION, trace

    positions = np.zeros(len(batches[0].assets) if batches else 0, POSITION)
    for batch in batches:
        if table == "price":
            yield price_columns(batch.market, range(batch.first_day, batch.last_day + 1))
        elif table == "impact":
            yield impact_columns(batch, batch.bulk("fills"))
        else:
            yield trace(batch, batch.bulk("fills"), positions, np.arange(len(batch.assets.listings)))[0]


def _joined(parts: list[Columns]) -> Columns:
    """The first part is empty, and gives the types if there is no other."""
    return parts[1] if len(parts) == 2 else {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


Store = DatabaseStore | MemoryStore
