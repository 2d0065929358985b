"""The prices that runs traded on, which are stored once for each dataset.

A dataset's stored days have no gaps, so two look-ups tell which days are missing.
"""

from __future__ import annotations

import sqlite3
from typing import TYPE_CHECKING

import numpy as np

from nextopen.market.dataset import Floats, date_of
from nextopen.storage.batches import BLOCK, PRICE_COLUMNS, Columns
from nextopen.storage.inserting import insert_columns
from nextopen.storage.listings import ListingIds

if TYPE_CHECKING:
    from nextopen.market.market import Market

ROWS_AT_ONCE = 100_000
BLOCK_COLUMNS = ["day", "block", *PRICE_COLUMNS, "unclosed"]  # Those of `price_rows`, after the dataset.


def price_columns(market: Market, days: range) -> Columns:
    """A row for each of these days and each asset listed on it, by day. `listing` is the market's own number."""
    daily, indexes = market.daily, np.arange(days.start, days.stop)
    alive = np.flatnonzero((daily.first < days.stop) & (days.start < daily.stop))
    rows, places = np.nonzero((daily.first[alive] <= indexes[:, None]) & (indexes[:, None] < daily.stop[alive]))
    day, assets = indexes[rows], alive[places]
    slots = daily.base[assets] + day
    has_close = np.ones(len(slots), np.int64)
    if len(daily.no_close):
        has_close[daily.no_close[np.searchsorted(daily.no_close, slots).clip(max=len(daily.no_close) - 1)] == slots] = 0
    return {
        "day": market.dates.view(np.int64)[day],
        "listing": market.assets.listing_on(assets, day),
        "open": daily.quoted_open[slots],
        "price": daily.last[slots],
        "has_close": has_close,
    }


def store_prices(listings: ListingIds, market: Market, days: range) -> None:
    """Make sure that these days are stored for the listings' dataset."""
    driver, dataset_id = listings.driver, listings.dataset_id
    first, last = _stored_span(driver, dataset_id)
    if first is None or last is None:
        missing = [days]
    else:
        stored = range(market.last_day_by(date_of(first - 1)) + 1, market.last_day_by(date_of(last)) + 1)
        missing = [range(days.start, stored.start), range(stored.stop, days.stop)]
    step = max(ROWS_AT_ONCE // len(market.assets), 1)
    for span in filter(None, missing):
        ids = listings.until(span[-1])
        for start in span[::step]:
            columns = price_columns(market, range(start, min(start + step, span.stop)))
            blocks = _in_blocks(columns | {"listing": ids[columns["listing"]]})
            insert_columns(driver, "price_rows", {"dataset_id": dataset_id, **blocks})


def _in_blocks(prices: Columns) -> Columns:
    """From a row for each day and stored listing to a row for each day and block."""
    blocks, places = np.divmod(prices["listing"], BLOCK)
    width = blocks.max(initial=0) + 1
    keys, rows = np.unique(prices["day"] * width + blocks, return_inverse=True)
    table = np.full((2, BLOCK, len(keys)), np.nan)
    table[0, places, rows], table[1, places, rows] = prices["open"], prices["price"]
    unclosed = np.bincount(rows, (1 - prices["has_close"]) << places, len(keys))
    return dict(zip(BLOCK_COLUMNS, [keys // width, keys % width, *table.reshape(2 * BLOCK, -1), unclosed], strict=True))


def from_blocks(table: Floats) -> Columns:
    """From rows of BLOCK_COLUMNS back to a row for each day and listing."""
    day, block, unclosed = table[:, [0, 1, -1]].astype(np.int64).T
    opens, prices = np.hsplit(table[:, 2:-1], 2)
    rows, places = np.nonzero(~np.isnan(prices))
    return {
        "day": day[rows],
        "listing": block[rows] * BLOCK + places,
        "open": opens[rows, places],
        "price": prices[rows, places],
        "has_close": 1 - (unclosed[rows] >> places & 1),
    }


def copy_prices(driver: sqlite3.Connection, dataset_id: int, copy_id: int) -> None:
    copy = f"INSERT INTO price_rows SELECT ?, {', '.join(BLOCK_COLUMNS)} FROM price_rows WHERE dataset_id = ?"
    driver.execute(copy, (copy_id, dataset_id))


def revise_prices(driver: sqlite3.Connection, dataset_id: int, market: Market, since: int) -> None:
    """Store the prices again from a day since 1970 on, when the data of paper accounts has been corrected."""
    first, last = _stored_span(driver, dataset_id)
    if first is not None and last is not None and since <= last:
        driver.execute("DELETE FROM price_rows WHERE dataset_id = ? AND day >= ?", (dataset_id, since))
        days = range(market.last_day_by(date_of(first - 1)) + 1, market.last_day_by(date_of(last)) + 1)
        store_prices(ListingIds(driver, dataset_id, market.assets, market.dates), market, days)


def delete_unused_prices(driver: sqlite3.Connection) -> None:
    unused = "SELECT id FROM dataset_rows EXCEPT SELECT dataset_id FROM runs WHERE has_prices"
    driver.execute(f"DELETE FROM price_rows WHERE dataset_id IN ({unused})")


def _stored_span(driver: sqlite3.Connection, dataset_id: int) -> tuple[int | None, int | None]:
    own = "FROM price_rows WHERE dataset_id = ?1"
    return driver.execute(f"SELECT (SELECT min(day) {own}), (SELECT max(day) {own})", [dataset_id]).fetchone()
