"""Put a batch into the tables."""

from __future__ import annotations

import sqlite3

import numpy as np
from sqlalchemy import Connection, select

from nextopen.market.dataset import Ints, epoch_day_of
from nextopen.storage import schema
from nextopen.storage.batches import BULK, COLUMNS, NO_ASSET, Batch, BulkRows, Columns, as_matrix
from nextopen.storage.inserting import insert_columns
from nextopen.storage.labels import store_labels, store_series
from nextopen.storage.listings import ListingIds
from nextopen.storage.prices import store_prices
from nextopen.storage.trades import write_trades
from nextopen.support.errors import StorageError


class ReadyBatch:
    """A batch, and the rows that follow from it alone. One thread can work these out while another writes."""

    def __init__(self, batch: Batch, with_bulk: bool = True) -> None:
        """Without `with_bulk`, writing it leaves out the largest tables: fills, targets and prices."""
        self.batch, self.with_bulk = batch, with_bulk
        self.bulk = {table: batch.bulk(table) for table in BULK if batch.blocks[table]}
        self.impact: Columns = {}
        if with_bulk and "fills" in self.bulk:
            from nextopen.storage.impact import impact_columns  # It loads numba, which deleting a run can do without.

            self.impact = impact_columns(batch, self.bulk["fills"])


class BatchWriter:
    """Writes batches, and remembers the ids of the listings that it has stored."""

    def __init__(self) -> None:
        self._listings: ListingIds | None = None

    def write(self, connection: Connection, run_id: int, ready: ReadyBatch) -> None:
        driver, batch, bulk = connection.connection.driver_connection, ready.batch, ready.bulk
        assert isinstance(driver, sqlite3.Connection)
        runs, epoch_days = schema.runs, batch.dates.view(np.int64)
        run = connection.execute(select(runs).where(runs.c.id == run_id)).first()
        if run is None:
            raise StorageError("the run was deleted while it was being written")
        previous_day = epoch_day_of(run.last_day) if run.last_day else None
        # That day's positions were stored only because it was the last.
        driver.execute("DELETE FROM positions_rows WHERE run_id = ? AND day = ?", (run_id, previous_day))
        connection.execute(runs.update().where(runs.c.id == run_id).values(vars(batch.standing)))

        listings = self._listing_ids(driver, run.dataset_id, batch)
        ids = listings.until(batch.last_day)
        # The large statements go first. They seldom need Python's lock, which the simulation holds as a batch begins.
        for table, rows in bulk.items():
            if ready.with_bulk or table == "positions":
                _write_bulk(driver, run_id, batch, table, rows, ids)
        if len(batch.rows["equity"]):
            _write_equity(driver, run_id, batch)
        for table, entries in batch.rows.items():
            if table != "equity" and entries:
                days, *columns = zip(*entries, strict=True)
                if table not in NO_ASSET:
                    columns[0] = ids[batch.listings(columns[0], days)].tolist()
                insert = f"INSERT INTO {table}_rows VALUES ({run_id:d}{', ?' * (1 + len(columns))})"
                driver.executemany(insert, zip(epoch_days[list(days)].tolist(), *columns, strict=True))
        if previous_day is None:
            store_series(driver, run.dataset_id, batch.market)
            if run.has_prices:
                store_labels(driver, run.dataset_id, batch.market)
        # An account of format 1 gets what it lacked once its books are worked out again from its first day.
        if run.has_prices or (run.mode == "paper" and previous_day is None):
            driver.execute("UPDATE runs SET has_prices = 1 WHERE id = ?", [run_id])
            write_trades(driver, run_id, batch, bulk.get("fills"), ids, previous_day, run.mode == "paper")
            if ready.impact:
                insert_columns(driver, "impact_rows", {"run_id": run_id, **ready.impact})
            if ready.with_bulk:
                first = int(np.searchsorted(batch.dates, np.datetime64(run.first_day)))
                store_prices(listings, batch.market, range(first, batch.last_day + 1))
        _write_profits(driver, run_id, batch)

    def _listing_ids(self, driver: sqlite3.Connection, dataset_id: int, batch: Batch) -> ListingIds:
        known = self._listings
        if known is None or known.assets is not batch.assets or known.dataset_id != dataset_id:
            known = self._listings = ListingIds(driver, dataset_id, batch.assets, batch.dates)
        return known


def _write_equity(driver: sqlite3.Connection, run_id: int, batch: Batch) -> None:
    rows = as_matrix(batch.rows["equity"])
    dates = batch.dates[rows[:, 0].astype(np.int64)]
    new_days = zip(dates.view(np.int64).tolist(), dates.astype(str).tolist(), strict=True)
    driver.executemany("INSERT OR IGNORE INTO days VALUES (?, ?)", new_days)
    columns = {"day": dates.view(np.int64)} | dict(zip(COLUMNS["equity"], rows.T[1:], strict=True))
    insert_columns(driver, "equity_rows", {"run_id": run_id, **columns})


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


def _write_bulk(driver: sqlite3.Connection, run_id: int, batch: Batch, table: str, rows: BulkRows, ids: Ints) -> None:
    days, listings, values = rows
    place: dict[str, int | Ints]
    place = {"run_id": run_id, "day": batch.dates.view(np.int64)[days], "listing": ids[listings]}
    insert_columns(driver, f"{table}_rows", {**place, **dict(zip(COLUMNS[table], values.T, strict=True))})
