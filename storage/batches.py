"""The rows that a run produces, before any database is involved."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nextopen.market.assets import Assets
from nextopen.market.dataset import Dates, Floats, Ints
from nextopen.storage.runs import Standing

if TYPE_CHECKING:
    from nextopen.market.market import Market

EQUITY_COLUMNS = (
    "equity", "cash", "receivable", "fees", "slippage", "financing", "traded", "turnover", "over_volume", "funded",
    "net_exposure", "gross_exposure", "largest_weight", "benchmark",
)  # fmt: skip

# Each public view of dated rows, with its columns after run, date and (where it has them) symbol and asset.
# `object` is a number or a text.
COLUMNS: dict[str, dict[str, type]] = {
    "equity": dict.fromkeys(EQUITY_COLUMNS, float),
    # Part of the view `equity`. A day has a row only if money has come or gone by then, or cash follows a series.
    "funding": {"deposit": float, "wealth": float, "cash_rate": float},
    "fills": {"quantity": float, "price": float, "fee": float, "reason": int, "weight": float},
    "positions": {"quantity": float, "price": float},
    "targets": {"weight": float, "left_alone": int},
    "cash_flows": {"kind": str, "amount": float},
    "accruals": {"kind": str, "amount": float},
    "share_flows": {"kind": str, "quantity": float},
    "notices": {"kind": str, "detail": str, "source": str},
    "signals": {"name": str, "value": object},
    "fits": {"kind": str, "fit": str},
}
BULK = ("fills", "positions", "targets")  # These have at most one row for each day and asset, and travel as arrays.
NO_ASSET = ("equity", "funding", "fits")
NO_LISTING = -1
# SQLite's work is mostly for each row, so one row has a day's prices for a block of listings. The stored id of a
# listing, divided by this, gives its block, and the remainder its place in the row.
BLOCK = 8
PRICE_COLUMNS = [f"{name}_{place}" for name in ("open", "price") for place in range(BLOCK)]

# The columns, after the day and the listing, of the internal tables that `tracing` fills.
STRETCH_COLUMNS: dict[str, type] = {
    "last_day": int,
    "last_fill": int,  # The last day on which it had a fill.
    "quantity": float,  # At its first open, before any fill.
    "value_before": float,  # At the close before its first day.
    "price": float,  # At the close of its last day; null if the holding was closed that day.
}
TRADE_COLUMNS: dict[str, type] = {
    "ending": int,
    "side": int,  # 1 for long, and -1 for short.
    "opened": int,
    "first_listing": int,
    "pnl": float,
    "fees": float,
}
BY_ACTION, BY_FILL, STILL_OPEN = range(3)  # How a trade ended. An open one is stored under the run's last day.

# A table's rows: `day`, counted from 1970, then `listing` if it has assets, then its own columns.
Columns = dict[str, np.ndarray]
BulkRows = tuple[Ints, Ints, Floats]  # The days, the listings and the other columns of a BULK table.


class Profit(NamedTuple):
    """What one asset has earned in a run so far. An asset of -1 stands for interest and borrow fees."""

    asset: int
    amount: float
    settled_on: int | None = None  # The day on which it became final, if the asset has ended.


@dataclass
class Batch:
    """Whole days of one run. Days are indexes into `dates`, and assets into `assets`.

    Its `positions` end with those of `last_day`, which the next batch replaces.
    """

    market: Market
    last_day: int
    blocks: dict[str, list[tuple[int, Floats]]]  # For BULK tables: a day, and rows that begin with the asset.
    rows: dict[str, list[tuple[Any, ...]]]  # For the others: the day, the asset if any, and then the columns.
    profits: list[Profit]
    standing: Standing  # The run's, after `last_day`.

    @property
    def dates(self) -> Dates:
        return self.market.dates

    @property
    def assets(self) -> Assets:
        return self.market.assets

    @property
    def first_day(self) -> int:
        """A correction that only takes days away gives a batch with none, which begins after its `last_day`."""
        return self.last_day + 1 - len(self.rows["equity"])

    def day_by_day(self) -> list[Batch]:
        """A batch for each day, without the profits."""
        days = range(self.first_day, self.last_day + 1)
        if len(days) < 2:
            return [self]
        parts = {
            day: replace(self, last_day=day, blocks=defaultdict(list), rows=defaultdict(list), profits=[])
            for day in days
        }
        for kind in ("blocks", "rows"):
            for table, entries in getattr(self, kind).items():
                for entry in entries:
                    if entry[0] in days:
                        getattr(parts[entry[0]], kind)[table].append(entry)
        return list(parts.values())

    def from_day(self, first: int) -> Batch:
        """The rows from a day on. The positions of the day before stay too, as writing a batch replaces those."""
        since = dict.fromkeys(self.blocks, first) | {"positions": first - 1}
        blocks = {table: [block for block in own if block[0] >= since[table]] for table, own in self.blocks.items()}
        rows = {table: [row for row in own if row[0] >= first] for table, own in self.rows.items()}
        profits = [profit for profit in self.profits if profit.settled_on is None or profit.settled_on >= first]
        return replace(self, blocks=blocks, rows=rows, profits=profits)

    def bulk(self, table: str) -> BulkRows:
        blocks = self.blocks[table]
        days = np.repeat(np.array([day for day, _ in blocks], np.int64), [len(rows) for _, rows in blocks])
        rows = np.concatenate([np.empty((0, 1 + len(COLUMNS[table]))), *(rows for _, rows in blocks)])
        return days, self.assets.listing_on(rows[:, 0].astype(np.int64), days), rows[:, 1:]

    def listings(self, assets: Any, days: Any) -> Ints:
        """Like `Assets.listing_on`, where an asset may be -1 for none."""
        assets = np.array(assets, np.int64)
        return np.where(assets < 0, NO_LISTING, self.assets.listing_on(assets.clip(min=0), np.array(days, np.int64)))


def as_matrix(rows: Any) -> Floats:
    """Rows of `equity`, which a sweep's worker has already made an array for the way."""
    return (
        rows if isinstance(rows, np.ndarray) else np.fromiter(chain.from_iterable(rows), float).reshape(len(rows), -1)
    )
