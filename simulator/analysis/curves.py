"""A run's daily figures, as every statistic takes them. Returns come from `wealth`, and never from `equity`."""

from __future__ import annotations

import json

import numpy as np

from nextopen.analysis import statistics
from nextopen.market.dataset import Floats
from nextopen.storage.stores import Columns, Store


def equity_curve(store: Store, position: int) -> Columns:
    """A run's `equity` rows with the columns of `with_funding`, and `carry`: the borrow fees and interest that it paid.

    `financing` nets those against interest earned, which is income and not a negative cost. The borrow fee follows
    from the day's shorts, and what is left of `financing` is interest, either earned or paid.
    """
    settings = json.loads(store.runs[position].settings)
    curve = with_funding(store.columns("equity", position), store.columns("funding", position), settings["cash_rate"])
    shorts = np.nan_to_num((curve["gross_exposure"] - curve["net_exposure"]) / 2 * curve["equity"])
    # A point of a sweep that was refused has no days, and its settings hold whatever text was asked for.
    borrow_fee = settings["borrow_fee"] if len(shorts) else 0.0
    borrow_fees = shorts * borrow_fee * _days_since_last_close(curve) / 365
    interest = curve["financing"] + borrow_fees
    return curve | {"carry": borrow_fees + np.maximum(-interest, 0)}


def with_funding(curve: Columns, funding: Columns, cash_rate: float | str) -> Columns:
    """Add each day's `deposit`, its time-weighted `wealth`, and `riskless`: what 1 in the run's cash has grown to."""
    rates = spread(curve, funding, "cash_rate", 0.0 if isinstance(cash_rate, str) else cash_rate)
    return curve | {
        "deposit": spread(curve, funding, "deposit", 0.0),
        "wealth": spread(curve, funding, "wealth", curve["equity"]),
        "riskless": np.cumprod(1 + rates * _days_since_last_close(curve) / 365),
    }


def spread(curve: Columns, rows: Columns, name: str, otherwise: float | Floats) -> Floats:
    """A column that has rows for only some of the curve's days, with a value for each of them."""
    values = np.full(len(curve["day"]), otherwise, float)
    values[np.searchsorted(curve["day"], rows["day"])] = rows[name]
    return values


def excess_returns(levels: Floats, riskless: Floats) -> Floats:
    """The returns of wealth or of a benchmark, less those of cash over the same steps."""
    returns = statistics.simple_returns(levels)
    return returns - statistics.simple_returns(riskless)[: len(returns)]


def _days_since_last_close(curve: Columns) -> Floats:
    return np.diff(curve["day"], prepend=curve["day"][:1])
