"""Put a batch into the tables. Bulk rows go through the driver, many to a statement, which is several times faster."""

from __future__ import annotations

import json
import sqlite3
from functools import lru_cache
from itertools import pairwise

import numpy as np
from sqlalchemy import Connection, select

from nextopen.market.assets import Assets
from nextopen.market.dataset import Dates, Floats, Ints
from nextopen.storage import schema
from nextopen.storage.batches import BULK, NO_ASSET, Batch, as_matrix
from nextopen.support.errors import StorageError

VALUES_A_STATEMENT = 2048
_SHARED = {"equity": ["run_id"], "fills": ["run_id", "day", "reason"]}  # otherwise the run and the day


class BatchWriter:
    def __init__(self) -> None:
        self._directory: _Directory | None = None

    def write(self, connection: Connection, run_id: int, batch: Batch) -> None:
        driver = connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        runs, epoch_days = schema.runs, batch.dates.view(np.int64)
        run = connection.execute(select(runs.c.last_day).where(runs.c.id == run_id)).first()
        if run is None:
            raise StorageError("the run was deleted while it was being written")
        if run.last_day:  # those positions stood for the run's last day, which it no longer is
            replaced = run_id, int(np.datetime64(run.last_day).astype(np.int64))
            driver.execute("DELETE FROM positions_rows WHERE run_id = ? AND day = ?", replaced)
        connection.execute(runs.update().where(runs.c.id == run_id).values(vars(batch.standing)))

        if len(batch.rows["equity"]):
            _write_equity(driver, run_id, batch)
        for table, entries in batch.rows.items():
            if table != "equity" and entries:
                days, *columns = zip(*entries, strict=True)
                if table not in NO_ASSET:
                    columns[0] = self._ids(driver, batch, batch.listings(columns[0], days)).tolist()
                insert = f"INSERT INTO {table}_rows VALUES ({run_id:d}{', ?' * (1 + len(columns))})"
                driver.executemany(insert, zip(epoch_days[list(days)].tolist(), *columns, strict=True))
        for table in BULK:
            if any(len(rows) for _, rows in batch.blocks[table]):
                bulk_days, listings, values = batch.bulk(table)
                _insert_bulk(driver, table, run_id, epoch_days[bulk_days], self._ids(driver, batch, listings), values)
        _write_profits(driver, run_id, batch)

    def _ids(self, driver: sqlite3.Connection, batch: Batch, listings: Ints) -> Ints:
        if listings.max(initial=-1) < 0:
            return listings
        if self._directory is None or self._directory.assets is not batch.assets:
            self._directory = _Directory(driver, batch.assets, batch.dates)
        return self._directory.ids_until(batch.last_day)[listings]


class _Directory:
    """A market's listings in the `listings` table, which all runs share. It holds nothing beyond the days booked."""

    def __init__(self, driver: sqlite3.Connection, assets: Assets, dates: Dates) -> None:
        self.driver, self.assets, self.dates = driver, assets, dates
        self.starts = np.array([listing.start for listing in assets.listings])
        self.stops = np.array([listing.stop for listing in assets.listings])
        self.ids = np.full(len(assets.listings) + 1, -1)  # the last serves NO_LISTING
        self.written_until = -1

    def ids_until(self, day: int) -> Ints:
        if day > self.written_until:
            begins, ends = ((self.written_until < days) & (days <= day) for days in (self.starts, self.stops))
            for number in np.flatnonzero(begins | ends).tolist():  # in order, so a spell ends before its next begins
                if begins[number]:
                    self.ids[number] = self._find_or_add(number)
                if ends[number]:
                    ending = str(self.dates[self.stops[number]]), int(self.ids[number])
                    self.driver.execute('UPDATE listings SET "end" = ? WHERE id = ?', ending)
            # An end from other data, since mended, that this run has outlived.
            living = json.dumps(self.ids[:-1][(self.starts <= day) & (day < self.stops)].tolist())
            outlived = '"end" <= ? AND id IN (SELECT value FROM json_each(?))'
            self.driver.execute(f'UPDATE listings SET "end" = NULL WHERE {outlived}', (str(self.dates[day]), living))
            self.written_until = day
        return self.ids

    def _find_or_add(self, number: int) -> int:
        listing = self.assets.listings[number]
        named = self.assets.keys[listing.asset], listing.symbol, str(self.dates[listing.start])
        stop = str(self.dates[listing.stop]) if listing.stop < len(self.dates) else "9999"
        # Any overlapping spell is the same one: a vendor may add or drop early history.
        overlapping = "asset = ? AND +symbol = ? AND ? < coalesce(\"end\", '9999') AND start < ?"
        found = self.driver.execute(f"SELECT id FROM listings WHERE {overlapping}", (*named, stop)).fetchone()
        if found:
            return int(found[0])
        return self.driver.execute("INSERT INTO listings (asset, symbol, start) VALUES (?, ?, ?)", named).lastrowid or 0


def _write_equity(driver: sqlite3.Connection, run_id: int, batch: Batch) -> None:
    rows = as_matrix(batch.rows["equity"])
    dates = batch.dates[rows[:, 0].astype(np.int64)]
    new_days = zip(dates.view(np.int64).tolist(), dates.astype(str).tolist(), strict=True)
    driver.executemany("INSERT OR IGNORE INTO days VALUES (?, ?)", new_days)
    _insert_rows(driver, "equity", [run_id], np.column_stack([dates.view(np.int64), rows[:, 1:]]))


def _write_profits(driver: sqlite3.Connection, run_id: int, batch: Batch) -> None:
    driver.execute("UPDATE pnl_rows SET running = 0 WHERE run_id = ? AND running != 0", (run_id,))
    listings = batch.listings([asset for asset, _, _ in batch.profits], batch.last_day).tolist()
    keys, symbols = batch.assets.keys, batch.assets.listing_symbols
    driver.executemany(
        """INSERT INTO pnl_rows VALUES (?, ?, ?, ?, ?) ON CONFLICT (run_id, asset) DO UPDATE
           SET symbol = excluded.symbol, settled = settled + excluded.settled, running = running + excluded.running""",
        (
            (run_id, *(("", None) if asset < 0 else (keys[asset], symbols[listing])), settled, running)
            for listing, (asset, settled, running) in zip(listings, batch.profits, strict=True)
        ),
    )


def _insert_bulk(driver: sqlite3.Connection, table: str, run_id: int, days: Ints, ids: Ints, values: Floats) -> None:
    # Binding takes half the time, so what a day's rows share is bound once: the run, the day and a fill's reason.
    shared = [days, values[:, -1].astype(np.int64)] if table == "fills" else [days]
    own = np.column_stack([ids, values[:, :-1] if table == "fills" else values])
    changes = np.flatnonzero(np.any([column[1:] != column[:-1] for column in shared], axis=0)) + 1
    for begin, end in pairwise([0, *changes.tolist(), len(days)]):
        _insert_rows(driver, table, [run_id, *(column.item(begin) for column in shared)], own[begin:end])


def _insert_rows(driver: sqlite3.Connection, table: str, shared: list[int], own: Floats) -> None:
    begin = 0
    while begin < len(own):
        # Few distinct lengths, so that the statements stay prepared.
        count = min(len(own) - begin, VALUES_A_STATEMENT // own.shape[1])
        count -= count % 32 if count > 64 else 0
        driver.execute(_statement(table, count), shared + own[begin : begin + count].ravel().tolist())
        begin += count


@lru_cache(maxsize=256)
def _statement(table: str, count: int) -> str:
    shared = _SHARED.get(table, ["run_id", "day"])
    own = [column.name for column in schema.dated[table].c if column.name not in shared]
    rows = ", ".join([f"({', '.join('?' * len(own))})"] * count)
    # OR FAIL spares SQLite the means to undo one statement: any failure rolls the whole transaction back.
    insert = f"INSERT OR FAIL INTO {table}_rows ({', '.join(shared + own)})"
    return f"{insert} SELECT {'?, ' * len(shared)}* FROM (VALUES {rows})"
