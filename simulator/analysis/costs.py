"""What a run paid: fees and slippage to trade, and borrow fees and interest to carry its positions."""

from __future__ import annotations

import json
import math

import numpy as np

from nextopen.market.dataset import Floats
from nextopen.storage.stores import Columns, Store


def equity_curve(store: Store, position: int) -> Columns:
    """A run's `equity` rows, with the column `carry`: the borrow fees and interest that it paid each day.

    `financing` nets those against interest earned, which is income and not a negative cost. The borrow fee follows
    from the day's shorts, and what is left of `financing` is interest, either earned or paid.
    """
    curve, rate = store.columns("equity", position), json.loads(store.runs[position].settings)["borrow_fee"]
    shorts = np.nan_to_num((curve["gross_exposure"] - curve["net_exposure"]) / 2 * curve["equity"])
    borrow_fees = shorts * rate * np.diff(curve["day"], prepend=curve["day"][:1]) / 365
    interest = curve["financing"] + borrow_fees
    return curve | {"carry": borrow_fees + np.maximum(-interest, 0)}


def total_costs(curve: Columns) -> dict[str, float]:
    """In money: each kind of cost, and their sum."""
    kinds = {kind: float(curve[kind].sum()) for kind in ("fees", "slippage", "carry")}
    return kinds | {"costs": sum(kinds.values())}


def equity_before_costs(curve: Columns) -> Floats:
    """The equity that the same weights would have reached with no fees, slippage, borrow fees or interest to pay."""
    carry_drag = _share(curve["carry"], curve["equity"] + curve["carry"])
    return _without(_without(curve["equity"], _trading_drag(curve)), carry_drag)


def break_even_bps(curve: Columns) -> float:
    """The cost of trading at which the run would have ended where it began, still paying its borrow fees and interest.

    It is NaN if the run loses money even when trading is free.
    """
    free, turnover = _without(curve["equity"], _trading_drag(curve)), curve["turnover"][1:]
    if not (free[0] < free[-1] < math.inf and turnover.any()):
        return math.nan
    gain, low, high = math.log(free[-1] / free[0]), 0.0, 1 / turnover.max()
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if gain + np.log1p(-middle * turnover).sum() > 0 else (low, middle)
    return 10_000 * low


def _trading_drag(curve: Columns) -> Floats:
    """Each day's fees and slippage, as a share of equity at the open."""
    return _share((curve["fees"] + curve["slippage"]) * curve["turnover"], curve["traded"])


def _share(part: Floats, whole: Floats) -> Floats:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


def _without(equity: Floats, drag: Floats) -> Floats:
    """Equity with each day's drag put back. The curve starts at its first close, so that day's drag is past."""
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        return equity / np.cumprod(np.concatenate([[1.0], 1 - drag[1:]]))
