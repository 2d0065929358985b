"""Store the stretches and trades that `tracing` finds, and what the next batch needs to go on from."""

from __future__ import annotations

import json
import sqlite3

import numpy as np

from nextopen.market.dataset import Ints, date_of
from nextopen.storage.batches import STILL_OPEN, Batch, BulkRows
from nextopen.storage.inserting import insert_columns


def write_trades(
    driver: sqlite3.Connection,
    run_id: int,
    batch: Batch,
    fills: BulkRows | None,
    ids: Ints,
    previous_day: int | None,
    is_paper: bool,
) -> None:
    """`previous_day` is the run's last stored day, counted from 1970, and `ids` has the stored id of each listing.

    A paper account can be corrected from any day, and may keep books that its dataset's prices no longer match. So its
    stretches are one day long, which gives each its own price, and its positions are kept for every day.
    """
    from nextopen.storage.tracing import POSITION, trace  # It loads numba, which deleting a run can do without.

    positions = np.zeros(len(batch.assets), POSITION)
    if previous_day is not None:
        _restore(driver, run_id, previous_day, batch, positions)
        own = "run_id = ? AND day = ?"
        driver.execute(f"DELETE FROM trade_rows WHERE {own} AND ending = {STILL_OPEN}", (run_id, previous_day))
        if not is_paper:
            driver.execute(f"DELETE FROM traced_rows WHERE {own}", (run_id, previous_day))
    for part in batch.day_by_day() if is_paper else [batch]:
        own_fills = fills if fills and part is batch else part.bulk("fills")
        stretches, trades = trace(part, own_fills, positions, ids, with_open=part.last_day == batch.last_day)
        for table, columns in (("stretch_rows", stretches), ("trade_rows", trades)):
            columns["listing"] = ids[columns["listing"]]
            order = np.lexsort((columns["listing"], columns["day"]))
            insert_columns(driver, table, {"run_id": run_id, **{name: own[order] for name, own in columns.items()}})
        _save(driver, run_id, part, positions)


def _save(driver: sqlite3.Connection, run_id: int, batch: Batch, positions: np.ndarray) -> None:
    assets = np.flatnonzero((positions["quantity"] != 0) | (positions["cash"] != 0))
    symbols = batch.assets.listing_symbols[batch.assets.listing_on(assets, batch.last_day)].tolist()
    names = json.dumps([[batch.assets.keys[asset] for asset in assets.tolist()], symbols], separators=(",", ":"))
    row = run_id, batch.market.epoch_days[batch.last_day], names, positions[assets].tobytes()
    driver.execute("INSERT OR REPLACE INTO traced_rows VALUES (?, ?, ?, ?)", row)


def _restore(driver: sqlite3.Connection, run_id: int, day: int, batch: Batch, positions: np.ndarray) -> None:
    """Assets are found by id and symbol, since a paper account's data may have renumbered them."""
    query = "SELECT assets, positions FROM traced_rows WHERE run_id = ? AND day = ?"
    names, saved = driver.execute(query, (run_id, day)).fetchone()
    then = batch.market.last_day_by(date_of(day))
    assets = [batch.market.find(key, symbol, then) for key, symbol in zip(*json.loads(names), strict=True)]
    found = np.array([asset is not None for asset in assets], bool)
    positions[[asset for asset in assets if asset is not None]] = np.frombuffer(saved, positions.dtype)[found]
