"""The rows that a run produces, before any database is involved."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from nextopen.market.assets import Assets
from nextopen.market.dataset import Dates, Floats, Ints
from nextopen.storage.runs import Standing

EQUITY_COLUMNS = (
    "equity", "cash", "receivable", "fees", "slippage", "financing", "traded", "turnover", "over_volume", "funded",
    "net_exposure", "gross_exposure", "largest_weight", "benchmark",
)  # fmt: skip

# Each public view of dated rows, with its columns after run, date and (where it has them) symbol and asset.
# `object` is a number or a text.
COLUMNS: dict[str, dict[str, type]] = {
    "equity": dict.fromkeys(EQUITY_COLUMNS, float),
    "fills": {"quantity": float, "price": float, "fee": float, "reason": int},
    "positions": {"quantity": float, "price": float},
    "targets": {"weight": float},
    "cash_flows": {"kind": str, "amount": float},
    "share_flows": {"kind": str, "quantity": float},
    "notices": {"kind": str, "detail": str},
    "signals": {"name": str, "value": object},
    "fits": {"kind": str, "fit": str},
}
BULK = ("fills", "positions", "targets")  # at most one row for each day and asset, held as arrays
NO_ASSET = ("equity", "fits")
NO_LISTING = -1


@dataclass
class Batch:
    """Whole days of one run. Days are indexes into `dates`, and assets into `assets`.

    Its `positions` end with those of `last_day`, which the next batch replaces.
    """

    dates: Dates
    assets: Assets
    last_day: int
    blocks: dict[str, list[tuple[int, Floats]]]  # for BULK: (day, rows that begin with the asset)
    rows: dict[str, list[tuple[Any, ...]]]  # for the others: (day, asset if there is one, the columns)
    profits: list[tuple[int, float, float]]  # (asset, earned and now settled, earned so far and still running)
    standing: Standing  # The run's, after `last_day`.

    def bulk(self, table: str) -> tuple[Ints, Ints, Floats]:
        """A BULK table as (days, listings, columns)."""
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
