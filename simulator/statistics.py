"""Performance statistics, each defined once, on plain arrays. docs/statistics.md gives the formulas.

A statistic that is undefined (flat equity, a single day) is NaN. `periods` is the number of returns in a year, and
`risk_free` a yearly rate.
"""

from __future__ import annotations

import math

import numpy as np

from nextopen.market.dataset import Dates, Floats

# Returns that vary by less than this are constant but for rounding, and a ratio over their spread would be noise.
ROUNDING = 1e-13
# Trading days, weekdays aside, vary by year and by exchange; convention rounds them, and the other spacings, to these.
USUAL_PERIODS = (252, 365, 52, 12, 4, 1)


def years_between(dates: Dates) -> float:
    """Calendar years from the first date to the last. A year runs from a date to its anniversary."""
    first, last = dates[[0, -1]].astype("datetime64[D]")
    month = first.astype("datetime64[M]")
    anniversaries = (month + 12 * np.arange((last - first).astype(int) // 365 + 2)).astype("datetime64[D]")
    anniversaries += first - month.astype("datetime64[D]")
    return float(np.interp(last.astype(int), anniversaries.astype(int), np.arange(len(anniversaries))))


def periods_per_year(dates: Dates) -> float:
    """How many returns make a year, going by the dates' own spacing: 252 for trading days, 12 for months."""
    if len(dates) < 2:
        return 252.0
    gaps = np.diff(dates.astype("datetime64[D]")).astype(int)
    # In a few weeks of data, one weekend more or less would decide the measured rate.
    if len(gaps) < 126 and gaps.min() <= 4 and np.is_busday(dates.astype("datetime64[D]")).all():
        return 252.0
    measured = 365.25 / gaps.mean()
    tolerance = 0.06 if len(gaps) > 3 else 0.1
    return float(next((usual for usual in USUAL_PERIODS if abs(measured / usual - 1) < tolerance), measured))


def simple_returns(equity: Floats) -> Floats:
    """One return for each step of `equity`, up to the step that takes it to zero or below."""
    ruined = np.flatnonzero(equity <= 0)
    solvent = equity[: ruined[0] + 1] if len(ruined) else equity
    return solvent[1:] / solvent[:-1] - 1


def yearly_return(dates: Dates, equity: Floats) -> float:
    """The compound annual growth rate, over calendar time. Ruin is -100%, however deep."""
    if len(equity) < 2 or equity[0] <= 0:
        return math.nan
    if equity[-1] <= 0:
        return -1.0
    with np.errstate(over="ignore"):
        return float(np.power(equity[-1] / equity[0], 1 / years_between(dates)) - 1)


def volatility(returns: Floats, periods: float) -> float:
    return float(returns.std(ddof=1) * math.sqrt(periods)) if len(returns) > 1 else math.nan


def excess(returns: Floats, periods: float, risk_free: float = 0.0) -> Floats:
    """Returns less the rate for one period that compounds to `risk_free` in a year."""
    return returns - ((1 + risk_free) ** (1 / periods) - 1)


def sharpe(returns: Floats, periods: float, risk_free: float = 0.0) -> float:
    if len(returns) < 2:
        return math.nan
    return _ratio(excess(returns, periods, risk_free).mean(), returns.std(ddof=1)) * math.sqrt(periods)


def drawdowns(equity: Floats) -> Floats:
    """How far each value lies below the highest so far, the starting capital included."""
    return equity / np.maximum.accumulate(equity) - 1


def max_drawdown(equity: Floats) -> float:
    """The worst drawdown, as a negative fraction. It passes -1 if equity turns negative."""
    return float(drawdowns(equity).min()) if len(equity) and equity[0] > 0 else math.nan


def _ratio(reward: float, risk: float) -> float:
    return float(reward / risk) if risk > ROUNDING else math.nan
