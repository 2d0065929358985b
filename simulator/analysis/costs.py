"""What a run paid: fees and slippage to trade, and borrow fees and interest to carry its positions."""

from __future__ import annotations

import math

import numpy as np

from nextopen.analysis.statistics import ROUNDING, simple_returns
from nextopen.market.dataset import Floats
from nextopen.storage.stores import Columns

USUAL_IMPACT = 1.0  # The coefficient of the square-root law that a run's capacity assumes, unless it has its own.
LEAST_MEASURED = 0.5  # The share of a run's trading that must be in assets with volumes, for it to have a capacity.


def total_costs(curve: Columns) -> dict[str, float]:
    """In money: each kind of cost, and their sum."""
    kinds = {kind: float(curve[kind].sum()) for kind in ("fees", "slippage", "carry")}
    return kinds | {"costs": sum(kinds.values())}


def wealth_before_costs(curve: Columns) -> Floats:
    """The wealth that the same weights would have reached with no fees, slippage, borrow fees or interest to pay."""
    carry_drag = _share(curve["carry"], curve["equity"] + curve["carry"])
    return _without(_without(curve["wealth"], _trading_drag(curve)), carry_drag)


def break_even_bps(curve: Columns) -> float:
    """The cost of trading at which the run would have ended where it began, still paying its borrow fees and interest.

    It is NaN if the run loses money even when trading is free.
    """
    free, turnover = _without(curve["wealth"], _trading_drag(curve)), curve["turnover"][1:]
    if not (free[0] < free[-1] < math.inf and turnover.any()):
        return math.nan
    gain, low, high = math.log(free[-1] / free[0]), 0.0, 1 / turnover.max()
    for _ in range(40):  # Bisection, between no cost and one that takes everything on the busiest day.
        middle = (low + high) / 2
        low, high = (middle, high) if gain + np.log1p(-middle * turnover).sum() > 0 else (low, middle)
    return 10_000 * low


def capacity(curve: Columns, impact: float, slippage_bps: float) -> float:
    """The equity at which market impact would take half of the return over the benchmark; NaN if there is none.

    The account is taken to have that size on every day, and to trade the same weights. Impact, as a share of equity,
    then grows with the square root of the size. The curve needs `impact_cost` and `impact_measured`.
    """
    active = simple_returns(curve["wealth"])
    active = active - (curve["benchmark"][1:] / curve["benchmark"][:-1] - 1)[: len(active)]
    # Each column, on the days for which both the run and its benchmark have a return.
    days = {name: column[1:][: len(active)][~np.isnan(active)] for name, column in curve.items()}
    per_equity = _share(days["turnover"], days["traded"])  # One over the equity at the open.
    impact_paid = (days["slippage"] - days["traded"] * slippage_bps / 10_000) @ per_equity if impact else 0.0
    gain, measured = np.nansum(active) + impact_paid, days["impact_measured"] @ per_equity
    # The sum of the daily drags on an account whose equity is 1.
    drag_at_one = (impact or USUAL_IMPACT) * days["impact_cost"] @ per_equity**1.5
    if gain <= ROUNDING or drag_at_one <= 0 or measured < LEAST_MEASURED * days["turnover"].sum():
        return math.nan
    drag_at_one *= days["turnover"].sum() / measured  # The rest of the trading is taken to be like that measured.
    return float((gain / 2 / drag_at_one) ** 2)


def _trading_drag(curve: Columns) -> Floats:
    """Each day's fees and slippage, as a share of equity at the open."""
    return _share((curve["fees"] + curve["slippage"]) * curve["turnover"], curve["traded"])


def _share(part: Floats, whole: Floats) -> Floats:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


def _without(wealth: Floats, drag: Floats) -> Floats:
    """Wealth with each day's drag put back. The curve starts at its first close, so that day's drag is past."""
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        return wealth / np.cumprod(np.concatenate([[1.0], 1 - drag[1:]]))
