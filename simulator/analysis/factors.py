"""Explain a run's returns by regression on the returns of factors. docs/statistics.md gives the formulas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from nextopen.analysis import statistics
from nextopen.market.dataset import Dates, Floats
from nextopen.support.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

SPARE_RETURNS = 10  # A regression needs this many more returns than it has factors.
LONGEST_CLOSURE = 7  # In days.
LONG_WEEKEND = np.timedelta64(4, "D")
COLUMNS = ("term", "beta", "error", "t", "yearly")


@dataclass(frozen=True, eq=False)
class Factor:
    """A series of returns, as fractions. Each is for the period that ends on its date."""

    name: str
    dates: Dates
    returns: Floats

    @property
    def is_risk_free(self) -> bool:
        return self.name.lower() == "rf"


@dataclass(frozen=True)
class Loading:
    """A run's exposure to one factor."""

    factor: str
    beta: float
    error: float  # The standard error of `beta`.
    yearly: float  # The part of the run's mean yearly return that this exposure explains.

    @property
    def t(self) -> float:
        return _t(self.beta, self.error)


@dataclass(frozen=True)
class Regression:
    """A run's excess returns, split into alpha and exposures to factors. Errors are Newey and West's."""

    alpha: float  # The intercept, times the periods in a year.
    alpha_error: float
    loadings: tuple[Loading, ...]
    r_squared: float
    start: str
    end: str
    count: int  # Of returns.
    periods: float  # Returns in a year.

    @property
    def alpha_t(self) -> float:
        return _t(self.alpha, self.alpha_error)

    @property
    def betas(self) -> dict[str, float]:
        return {loading.factor: loading.beta for loading in self.loadings}

    @property
    def conclusion(self) -> str:
        size = f"Alpha is {self.alpha:+z.2%} a year, with a standard error of {self.alpha_error:.2%}"
        chance = "more than two errors from zero" if abs(self.alpha_t) > 2 else "within two errors of zero"
        return (
            f"{size}, so it is {chance}. The factors explain {self.r_squared:.0%} of the variance of "
            f"{self.count:,} returns from {self.start} to {self.end}."
        )

    def rows(self) -> list[tuple[str, float, float, float, float]]:
        """The table of COLUMNS. Its `yearly` column sums to the run's mean excess return a year."""
        rows = [(one.factor, one.beta, one.error, one.t, one.yearly) for one in self.loadings]
        return [*rows, ("alpha", math.nan, self.alpha_error, self.alpha_t, self.alpha)]

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rows(), columns=COLUMNS).set_index("term")

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.4f}'.format, na_rep='')}\n{self.conclusion}"


def regress(dates: Dates, returns: Floats, factors: Sequence[Factor]) -> Regression:
    """`dates` has one more entry than `returns`: the close that the first return starts from."""
    ends, (ours, *theirs) = _over_shared_periods(Factor("the run", dates[1:], returns), dates[0], factors)
    explaining = {factor.name: own for factor, own in zip(factors, theirs, strict=True) if not factor.is_risk_free}
    ours = ours - next((own for factor, own in zip(factors, theirs, strict=True) if factor.is_risk_free), 0)
    if not explaining:
        raise DataError("there is no factor to regress on, besides the risk-free rate")
    if len(ours) < len(explaining) + SPARE_RETURNS:
        spans = "; ".join(f"{factor.name} runs from {factor.dates[0]} to {factor.dates[-1]}" for factor in factors[:3])
        raise DataError(
            f"the run, from {dates[0]} to {dates[-1]}, shares {len(ours)} returns with the factors, and a regression "
            f"needs {len(explaining) + SPARE_RETURNS}: {spans}"
        )
    X = np.column_stack([np.ones(len(ours)), *explaining.values()])
    if np.linalg.matrix_rank(X) < X.shape[1]:
        raise DataError(f"one of {', '.join(explaining)} is constant, or a mix of the others: leave it out")
    coefficients = np.linalg.lstsq(X, ours)[0]
    residuals = ours - X @ coefficients
    errors, periods = _newey_west_errors(X, residuals), statistics.periods_per_year(ends)
    yearly = coefficients * X.mean(axis=0) * periods
    loadings = map(Loading, explaining, coefficients[1:].tolist(), errors[1:].tolist(), yearly[1:].tolist())
    return Regression(
        alpha=float(yearly[0]),
        alpha_error=float(errors[0] * periods),
        loadings=tuple(loadings),
        r_squared=float(1 - residuals.var() / ours.var()) if ours.std() > statistics.ROUNDING else 0.0,
        start=str(ends[0]),
        end=str(ends[-1]),
        count=len(ours),
        periods=periods,
    )


def _newey_west_errors(X: Floats, residuals: Floats) -> Floats:
    """Standard errors that allow for changing volatility and for autocorrelation (Newey and West, 1987 and 1994)."""
    lags = int(4 * (len(X) / 100) ** (2 / 9))
    scores = X * residuals[:, None]
    S = scores.T @ scores
    for lag in range(1, lags + 1):
        covariance = scores[lag:].T @ scores[:-lag]
        S += (1 - lag / (lags + 1)) * (covariance + covariance.T)
    inverse = np.linalg.inv(X.T @ X)
    return np.sqrt(np.diag(inverse @ S @ inverse).clip(min=0))


def _over_shared_periods(run: Factor, first: np.datetime64, factors: Sequence[Factor]) -> tuple[Dates, list[Floats]]:
    """The dates that bound the periods, and the return in each period of the run and then of each factor.

    Series of the coarsest spacing set the periods, by the dates that they all have. Each series is compounded over
    them, so a daily run meets monthly factors month by month, and a holiday in one calendar joins two days. A
    period that spans a longer gap in some series is left out.
    """
    own_dates = _at_month_ends(np.append(first, run.dates))
    bounds = [own_dates, *(_with_start(_at_month_ends(factor.dates), own_dates) for factor in factors)]
    spacings = [np.median(np.diff(dates).astype(int)) if len(dates) > 1 else 1 for dates in bounds]
    coarsest = [dates for dates, spacing in zip(bounds, spacings, strict=True) if spacing > max(spacings) / 2]
    ends = reduce(np.intersect1d, coarsest)
    ends = ends[(ends >= max(dates[0] for dates in bounds)) & (ends <= min(dates[-1] for dates in bounds))]
    returns, spans_gap = [], np.diff(ends).astype(int) > 2 * max(spacings) + LONGEST_CLOSURE
    for series, dates in zip([run, *factors], bounds, strict=True):
        wealth = np.cumprod(np.append(1.0, 1 + series.returns))[np.searchsorted(dates, ends, "right") - 1]
        returns.append((wealth[1:] / wealth[:-1] - 1)[~spans_gap])
    return ends, returns


def _at_month_ends(dates: Dates) -> Dates:
    """Monthly data may be dated on any day of the month that it is about. Other dates stay as they are."""
    months = dates.astype("datetime64[M]")
    if len(dates) > 2 and (np.diff(months).astype(int) == 1).all():
        return (months + np.timedelta64(1, "M")).astype("datetime64[D]") - np.timedelta64(1, "D")
    return dates


def _with_start(dates: Dates, run_dates: Dates) -> Dates:
    """Add the start of a factor's first period, which no file gives: one usual gap earlier, at a close of the run."""
    gap = np.timedelta64(int(np.diff(dates).astype(int).min(initial=366)), "D")
    earlier = run_dates[(dates[0] - gap - LONG_WEEKEND <= run_dates) & (run_dates <= dates[0] - gap)]
    return np.append(earlier[-1] if len(earlier) else dates[0] - gap, dates)


def _t(value: float, error: float) -> float:
    return value / error if error > statistics.ROUNDING else math.nan
