"""The dated views as frames. They are built from arrays, which is far faster than reading them through SQL."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nextopen.analysis.curves import spread
from nextopen.market.events import FILL_REASONS
from nextopen.storage.batches import NO_ASSET, Columns
from nextopen.storage.daily import DailyBooks
from nextopen.storage.reader import NEED_PRICES, without_prices
from nextopen.storage.runs import RunRecord
from nextopen.storage.stores import Store
from nextopen.support.errors import StorageError

if TYPE_CHECKING:
    import pandas as pd


def view_frame(store: Store, view: str) -> pd.DataFrame:
    """A view's rows for all the runs in a frozen store, of which there must be one at least."""
    import pandas as pd

    def texts(values: Sequence[str | None], codes: np.ndarray) -> Any:
        return pd.Series(["", *values]).array[1:].take(codes)  # This has the type that pandas gives to text.

    if view in NEED_PRICES:
        require_prices(store.runs)
    parts = [_view_columns(store, view, position) for position in range(len(store.names))]
    rows = dict(parts[0]) if len(parts) == 1 else {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
    positions = np.repeat(np.arange(len(parts)), [len(part["day"]) for part in parts])
    columns = {"run": texts(store.names, positions), "date": timestamps(rows.pop("day"))}
    if view in NO_ASSET:
        return pd.DataFrame(columns | rows, copy=False)
    listings, (symbols, assets) = rows.pop("listing"), store.directory()
    columns |= {"symbol": texts(symbols, listings), **rows, "asset": texts(assets, listings)}
    if view == "fills":
        columns["reason"] = texts(FILL_REASONS, rows["reason"])
        columns["weight"] = columns.pop("weight")  # It comes last, as in the view.
    return pd.DataFrame(columns, copy=False)


def _view_columns(store: Store, view: str, position: int) -> Columns:
    if view in ("holdings", "daily_pnl"):
        return getattr(DailyBooks.of(store, position), view)()
    rows = store.columns("price" if view == "prices" else view, position)
    if view == "prices":
        rows["close"] = np.where(rows.pop("has_close"), rows.pop("price"), np.nan)
        traded = ~(np.isnan(rows["open"]) & np.isnan(rows["close"]))
        return {name: column[traded] for name, column in rows.items()}
    if view == "equity":
        first = store.first_figures(position)
        rows["as_booked"] = np.array(list(map(first.get, rows["day"].tolist(), rows["equity"].tolist())), float)
        funding = store.columns("funding", position)
        rows |= {
            "deposit": spread(rows, funding, "deposit", 0.0),
            "wealth": spread(rows, funding, "wealth", rows["equity"]),
        }
    if view == "positions":
        rows["value"] = rows["quantity"] * rows["price"]
    return rows


def require_prices(runs: Sequence[RunRecord]) -> None:
    if lacking := [run.run for run in runs if not run.has_prices]:
        raise StorageError(without_prices(lacking))


def timestamps(days: np.ndarray) -> np.ndarray:
    return (days * 86_400).astype("datetime64[s]")
