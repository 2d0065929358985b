"""Performance statistics, each defined once, on plain arrays. docs/statistics.md gives the formulas.

A statistic that is undefined (flat equity, a single day) is NaN. `periods` is the number of returns in a year, and
`risk_free` a yearly rate.
"""

from __future__ import annotations

import datetime
import math
from typing import Literal, NamedTuple

import numpy as np

from nextopen.market.dataset import Dates, Floats
from nextopen.market.moments import psr_z

Interval = tuple[float, float]

# Returns that vary by less than this are constant but for rounding, and a ratio over their spread would be noise.
ROUNDING = 1e-13
# The number of trading days varies by year and by exchange. Convention rounds it, and other spacings, to these.
USUAL_PERIODS = (252, 365, 52, 12, 4, 1)
RESAMPLES = 2000
FEWEST_TO_RESAMPLE = 20
LARGEST_LOG_GROWTH = 200.0  # Over a whole run. The search for an internal rate of return stays within it.


def years_between(dates: Dates) -> float:
    """Calendar years from the first date to the last. A year runs from a date to its anniversary."""
    return float(_years_since_first(dates[[0, -1]])[-1])


def _years_since_first(dates: Dates) -> Floats:
    first, last = dates[[0, -1]].astype("datetime64[D]")
    month = first.astype("datetime64[M]")
    anniversaries = (month + 12 * np.arange((last - first).astype(int) // 365 + 2)).astype("datetime64[D]")
    anniversaries += first - month.astype("datetime64[D]")
    return np.interp(
        dates.astype("datetime64[D]").astype(int), anniversaries.astype(int), np.arange(len(anniversaries))
    )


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
    return _yearly(equity[-1] / equity[0], 1 / years_between(dates))


def money_weighted_return(dates: Dates, equity: Floats, deposits: Floats) -> float:
    """The yearly rate at which the first equity and each later deposit would have grown to the last equity.

    This is the internal rate of return. Withdrawals are negative, and without any flow it is `yearly_return`.
    """
    if not deposits[1:].any() or equity[0] <= 0:
        return yearly_return(dates, equity)
    amounts, years = np.concatenate([equity[:1], deposits[1:]]), _years_since_first(dates)
    amounts, time_left = amounts[amounts != 0], (1 - years / years[-1])[amounts != 0]
    low, high = -LARGEST_LOG_GROWTH, LARGEST_LOG_GROWTH
    if amounts @ np.exp(low * time_left) >= equity[-1]:
        return -1.0
    for _ in range(64):
        middle = (low + high) / 2
        low, high = (middle, high) if amounts @ np.exp(middle * time_left) < equity[-1] else (low, middle)
    return _yearly(math.exp(low), 1 / years[-1])


def calendar_returns(dates: Dates, equity: Floats, unit: Literal["M", "Y"]) -> dict[datetime.date, float]:
    """The return of each calendar month or year, by its first day. The first and the last may be partial."""
    returns = simple_returns(equity)
    periods, firsts = np.unique(dates[1 : len(returns) + 1].astype(f"datetime64[{unit}]"), return_index=True)
    marks = equity[np.append(firsts, len(returns))] if len(returns) else equity[:0]
    return dict(zip(periods.tolist(), simple_returns(marks).tolist(), strict=True))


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


class Drawdown(NamedTuple):
    """One fall from a peak, as positions in the equity curve."""

    peak: int
    trough: int
    recovery: int | None  # Where the peak was first regained; None if it has not been.
    depth: float


def worst_drawdowns(equity: Floats, count: int = 5) -> list[Drawdown]:
    """The deepest falls, deepest first. Each lasts until its peak is regained, so no two overlap."""
    depths = drawdowns(equity)
    peaks = np.flatnonzero(depths > -ROUNDING)
    ends = np.append(peaks[1:], len(equity))
    falls = []
    for peak, end in zip(peaks[ends > peaks + 1].tolist(), ends[ends > peaks + 1].tolist(), strict=True):
        trough = peak + int(depths[peak:end].argmin())
        falls.append(Drawdown(peak, trough, end if end < len(equity) else None, float(depths[trough])))
    return sorted(falls, key=lambda fall: fall.depth)[:count]


def sortino(returns: Floats, periods: float, risk_free: float = 0.0) -> float:
    """As the Sharpe ratio, but only returns short of the risk-free rate count as risk."""
    if len(returns) < 2:
        return math.nan
    gains = excess(returns, periods, risk_free)
    return _ratio(gains.mean(), math.sqrt((np.minimum(gains, 0) ** 2).mean())) * math.sqrt(periods)


def calmar(dates: Dates, equity: Floats) -> float:
    return _ratio(yearly_return(dates, equity), -max_drawdown(equity))


def shared_days(returns: Floats, benchmark: Floats) -> tuple[Floats, Floats]:
    """Two series of returns from the same first day, cut to the days on which both are known."""
    known = np.flatnonzero(~np.isnan(benchmark[: len(returns)]))
    return returns[known], benchmark[known]


def alpha_beta(returns: Floats, benchmark: Floats, periods: float, risk_free: float = 0.0) -> tuple[float, float]:
    """The least-squares line through excess returns against the benchmark's. Alpha is compounded to a year."""
    if len(returns) < 2 or not benchmark.std() > ROUNDING:
        return math.nan, math.nan
    ours, theirs = excess(returns, periods, risk_free), excess(benchmark, periods, risk_free)
    beta = float(np.mean((ours - ours.mean()) * (theirs - theirs.mean())) / theirs.var())
    return _yearly(max(1 + float(np.mean(ours - beta * theirs)), 0), periods), beta


def active_return(returns: Floats, benchmark: Floats, periods: float) -> float:
    """The mean return less the benchmark's, times the periods in a year."""
    return float((returns - benchmark).mean() * periods) if len(returns) else math.nan


def information_ratio(returns: Floats, benchmark: Floats, periods: float) -> float:
    return sharpe(returns - benchmark, periods)


def skew_kurtosis(returns: Floats) -> tuple[float, float]:
    """The third and fourth standardised moments: 0 and 3 for normal returns."""
    if len(returns) < 2 or not returns.std() > ROUNDING:
        return math.nan, math.nan
    standard = (returns - returns.mean()) / returns.std()
    squares = standard * standard
    return float((squares * standard).mean()), float((squares * squares).mean())


def probabilistic_sharpe(returns: Floats, periods: float, risk_free: float = 0.0, above: float = 0.0) -> float:
    """The confidence that the true yearly Sharpe ratio is `above` a value, given the sample's length and shape."""
    if len(returns) < 4:
        return math.nan
    observed = np.float64(sharpe(returns, periods, risk_free) / math.sqrt(periods))
    with np.errstate(divide="ignore", invalid="ignore"):
        z = psr_z(observed, above / math.sqrt(periods), len(returns), *skew_kurtosis(returns))
    return 0.5 * math.erfc(-z / math.sqrt(2))


def rolling_sharpe(returns: Floats, window: int, periods: float, risk_free: float = 0.0) -> Floats:
    """The Sharpe ratio of the `window` returns that end with each one; NaN until there are so many."""
    ratios = np.full(len(returns), np.nan)
    if 2 <= window <= len(returns):
        gains = excess(returns, periods, risk_free)
        ratios[window - 1 :] = _sharpe_of_sums(_window_sums(gains, window), window, periods)
    return ratios


def sharpe_interval(returns: Floats, periods: float, risk_free: float = 0.0, level: float = 0.95) -> Interval:
    return _interval(_resampled_sharpe(excess(returns, periods, risk_free), periods), level)


def sharpe_difference_interval(
    returns: Floats, benchmark: Floats, periods: float, risk_free: float = 0.0, level: float = 0.95
) -> Interval:
    """For the Sharpe ratio less the benchmark's. Both are resampled on the same days, so shared luck cancels."""
    ours, theirs = (_resampled_sharpe(excess(series, periods, risk_free), periods) for series in (returns, benchmark))
    return _interval(ours - theirs, level)


def active_return_interval(returns: Floats, benchmark: Floats, periods: float, level: float = 0.95) -> Interval:
    sums, size = _resampled_sums(returns - benchmark)
    return _interval(sums[0] / size * periods, level)


def _yearly(growth: float, times_a_year: float) -> float:
    """The return of repeating a growth factor for a year; NaN if no float is large enough."""
    with np.errstate(over="ignore"):
        compounded = float(np.power(growth, times_a_year))
    return compounded - 1 if math.isfinite(compounded) else math.nan


def _window_sums(values: Floats, window: int) -> Floats:
    """Two rows: the sums of the values, and of their squares, over every run of `window` in a row."""
    return np.array([np.convolve(power, np.ones(window), "valid") for power in (values, values * values)])


def _sharpe_of_sums(sums: Floats, size: int, periods: float) -> Floats:
    mean, mean_square = sums / size
    variance = mean_square - mean * mean
    varies = variance > ROUNDING * (mean_square + ROUNDING)  # Where nothing varies, the subtraction leaves noise.
    return mean / np.sqrt(np.where(varies, variance * size / (size - 1), np.nan)) * math.sqrt(periods)


def _resampled_sums(values: Floats) -> tuple[Floats, int]:
    """The circular block bootstrap: each resample's sum and sum of squares, and the number of values in one.

    Blocks keep the clustering of volatility. The seed is fixed, so series of one length draw the same days.
    """
    count = len(values)
    if count < FEWEST_TO_RESAMPLE:
        return np.full((2, 1), np.nan), 2
    length = round(count ** (1 / 3))
    blocks = round(count / length)
    block_sums = _window_sums(np.concatenate([values, values[: length - 1]]), length)
    starts = np.random.default_rng(0).integers(count, size=(RESAMPLES, blocks))
    return np.array([sums[starts].sum(axis=1) for sums in block_sums]), blocks * length


def _resampled_sharpe(gains: Floats, periods: float) -> Floats:
    return _sharpe_of_sums(*_resampled_sums(gains), periods)


def _interval(resampled: Floats, level: float) -> Interval:
    low, high = np.quantile(resampled, [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)


def _ratio(reward: float, risk: float) -> float:
    return float(reward / risk) if risk > ROUNDING else math.nan
