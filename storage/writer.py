"""Put a batch into the tables. Bulk rows go through the driver, many to a statement, which is several times faster."""

from __future__ import annotations

import sqlite3
from functools import lru_cache
from itertools import pairwise

import numpy as np
from sqlalchemy import Connection, select

from nextopen.market.dataset import Floats, Ints, epoch_day_of
from nextopen.storage import schema
from nextopen.storage.batches import BULK, NO_ASSET, Batch, as_matrix
from nextopen.storage.listings import ListingIds
from nextopen.support.errors import StorageError

VALUES_A_STATEMENT = 2048
# The columns that all the rows of one statement have in common. For other tables they are the run and the day.
_SHARED = {"equity": ["run_id"], "fills": ["run_id", "day", "reason"]}


class BatchWriter:
    """Writes batches, and remembers the ids of the listings that it has stored."""

    def __init__(self) -> None:
        self._listings: ListingIds | None = None

    def write(self, connection: Connection, run_id: int, batch: Batch) -> None:
        driver = connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        runs, epoch_days = schema.runs, batch.dates.view(np.int64)
        run = connection.execute(select(runs.c.last_day, runs.c.dataset_id).where(runs.c.id == run_id)).first()
        if run is None:
            raise StorageError("the run was deleted while it was being written")
        if run.last_day:  # Its positions were stored only because it was the last day.
            replaced = run_id, epoch_day_of(run.last_day)
            driver.execute("DELETE FROM positions_rows WHERE run_id = ? AND day = ?", replaced)
        connection.execute(runs.update().where(runs.c.id == run_id).values(vars(batch.standing)))

        ids = self._listing_ids(driver, run.dataset_id, batch)
        if len(batch.rows["equity"]):
            _write_equity(driver, run_id, batch)
        for table, entries in batch.rows.items():
            if table != "equity" and entries:
                days, *columns = zip(*entries, strict=True)
                if table not in NO_ASSET:
                    columns[0] = ids[batch.listings(columns[0], days)].tolist()
                insert = f"INSERT INTO {table}_rows VALUES ({run_id:d}{', ?' * (1 + len(columns))})"
                driver.executemany(insert, zip(epoch_days[list(days)].tolist(), *columns, strict=True))
        for table in BULK:
            if any(len(rows) for _, rows in batch.blocks[table]):
                bulk_days, listings, values = batch.bulk(table)
                _insert_bulk(driver, table, run_id, epoch_days[bulk_days], ids[listings], values)
        _write_profits(driver, run_id, batch)

    def _listing_ids(self, driver: sqlite3.Connection, dataset_id: int, batch: Batch) -> Ints:
        known = self._listings
        if known is None or known.assets is not batch.assets or known.dataset_id != dataset_id:
            known = self._listings = ListingIds(driver, dataset_id, batch.assets, batch.dates)
        return known.until(batch.last_day)


def _write_equity(driver: sqlite3.Connection, run_id: int, batch: Batch) -> None:
    rows = as_matrix(batch.rows["equity"])
    dates = batch.dates[rows[:, 0].astype(np.int64)]
    new_days = zip(dates.view(np.int64).tolist(), dates.astype(str).tolist(), strict=True)
    driver.executemany("INSERT OR IGNORE INTO days VALUES (?, ?)", new_days)
    _insert_rows(driver, "equity", [run_id], np.column_stack([dates.view(np.int64), rows[:, 1:]]))


def _write_profits(driver: sqlite3.Connection, run_id: int, batch: Batch) -> None:
    driver.execute("UPDATE pnl_rows SET running = 0 WHERE run_id = ? AND running != 0", (run_id,))
    listings = batch.listings([profit.asset for profit in batch.profits], batch.last_day).tolist()
    keys, symbols, epoch_days = batch.assets.keys, batch.assets.listing_symbols, batch.dates.view(np.int64)
    rows = []
    for listing, (asset, amount, settled_on) in zip(listings, batch.profits, strict=True):
        names = ("", None) if asset < 0 else (keys[asset], symbols[listing])
        amounts = (0.0, amount, None) if settled_on is None else (amount, 0.0, int(epoch_days[settled_on]))
        rows.append((run_id, *names, *amounts))
    driver.executemany(
        """INSERT INTO pnl_rows VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (run_id, asset) DO UPDATE
           SET symbol = excluded.symbol, settled = settled + excluded.settled, running = running + excluded.running,
               settled_on = coalesce(excluded.settled_on, settled_on)""",
        rows,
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
    most_values = min(VALUES_A_STATEMENT, driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) - len(shared))
    while begin < len(own):
        # Only a few distinct lengths are used, so that the statements stay prepared.
        count = min(len(own) - begin, most_values // own.shape[1])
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
