"""The principal components of recent returns, worked out once a day for all the agents that use them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from pydantic import Field

from nextopen.agents.base import Agent
from nextopen.market.dataset import Floats, Ints
from nextopen.support.compiled import kernel

if TYPE_CHECKING:
    from nextopen.agents.context import Day
    from nextopen.market.view import MarketView

MAX_WINDOW = 10_000
MOST_MISSING = 0.5  # An asset without a price on more than this share of the window's days is left out.
CONSTANT = 1e-24  # A smaller variance of returns is only the rounding of prices.
SINGULAR = 1e-12  # An eigenvalue below this share of the largest is rounding too.


class Spectrum(NamedTuple):
    """The principal components of a window of returns: those of positive variance, largest first.

    It covers the assets that have a full window of returns that vary.
    """

    positions: Ints  # of those assets in `day.symbols`
    means: Floats  # [asset]
    deviations: Floats  # [asset, day]: returns less their mean
    variances: Floats  # [component]: the covariance's eigenvalues
    loadings: Floats  # [component, asset]: its eigenvectors, of length one
    scores: Floats  # [component, day]: the deviations of those portfolios


class WindowAgent(Agent):
    """An agent that decides from the covariance of a rolling window of returns."""

    window: Annotated[int, Field(ge=3, le=MAX_WINDOW, description="how many daily returns to estimate from")] = 120

    _stuck = False
    _left_out: tuple[str, ...] = ()  # the symbols that have had their notice

    @property
    def warmup(self) -> int:
        return self.window

    def wait(self, day: Day) -> None:
        """Say why the agent holds, unless it held for the same reason yesterday."""
        if not self._stuck:
            detail = f"nothing can be estimated from the last {self.window} returns, so it holds"
            day.notice("no estimate", detail)
        self._stuck = True

    def notice_left_out(self, day: Day, positions: Ints) -> None:
        """Name each asset that is not among `positions`, on the first day that it is not."""
        symbols, before = day.symbols, self._left_out
        if len(positions) == len(symbols):
            self._left_out = ()
            return
        self._left_out = tuple(symbols[place] for place in np.delete(np.arange(len(symbols)), positions).tolist())
        for symbol in sorted(set(self._left_out).difference(before)):
            cause = f"over the last {self.window} days it is new, mostly without a price, or constant"
            day.notice("left out", f"it gets no weight for now: {cause}", symbol)


def spectrum_of(day: Day, window: int) -> Spectrum:
    return day.shared((decompose, window), lambda: decompose(returns_over_gaps(day, window)))


def returns_over_gaps(view: MarketView, window: int) -> Floats:
    """The window's returns, with 0 on holidays and in short halts. The first return after a gap covers all of it.

    NaN remains for an asset whose first price is inside the window, or that has no price on most of its days.
    """
    returns = view.returns_array(window)
    missing = np.isnan(returns)
    if not missing.any():
        return returns
    keep = missing.sum(axis=0) <= MOST_MISSING * window
    if (starts_in_a_gap := keep & missing[0]).any():
        earlier_prices = view.prices_array(2 * window, view.assets[starts_in_a_gap])[:window]
        keep[starts_in_a_gap] = ~np.isnan(earlier_prices).all(axis=0)
    returns[missing & keep] = 0.0
    return returns


def decompose(returns: Floats) -> Spectrum:
    """`returns` has a row for each day and a column for each asset."""
    days, assets = returns.shape
    positions, means, deviations = np.empty(assets, np.int64), np.empty(assets), np.empty((assets, days))
    assets = _centre(np.ascontiguousarray(returns.T), positions, means, deviations)
    if assets < len(positions):
        positions, means, deviations = positions[:assets], means[:assets], deviations[:assets]
    if assets < days:
        variances, loadings = _components(deviations.dot(deviations.T), days)
        scores = loadings.dot(deviations)
    else:
        # The days' Gram matrix is the smaller one, and has the same positive eigenvalues.
        variances, directions = _components(deviations.T.dot(deviations), days)
        lengths = np.sqrt(variances * (days - 1))[:, None]
        scores, loadings = directions * lengths, (directions / lengths).dot(deviations.T)
    return Spectrum(positions, means, deviations, variances, loadings, scores)


def _components(products: Floats, days: int) -> tuple[Floats, Floats]:
    """The positive variances, largest first, and a row for each one's eigenvector."""
    values, vectors = np.linalg.eigh(products)
    variances, rows = np.empty(len(values)), np.empty(vectors.shape)
    count = _largest_first(values, vectors, days, variances, rows)
    return variances[:count], rows[:count]


# The kernels fill arrays that they are given: handing a new one out of compiled code takes longer than their sums.
@kernel(fastmath={"reassoc"})
def _centre(returns: Floats, positions: Ints, means: Floats, deviations: Floats) -> int:
    """Fill a row for each asset that can be used, and count them."""
    assets, days = returns.shape
    kept = 0
    for asset in range(assets):
        total = square = 0.0
        for day in range(days):
            total += returns[asset, day]
        mean = total / days
        for day in range(days):
            deviation = returns[asset, day] - mean
            deviations[kept, day] = deviation
            square += deviation * deviation
        if CONSTANT < square / days < np.inf:  # This is false for the NaN that a gap gives.
            positions[kept], means[kept] = asset, mean
            kept += 1
    return kept


@kernel()
def _largest_first(values: Floats, vectors: Floats, days: int, variances: Floats, rows: Floats) -> int:
    size = len(values)
    for rank in range(size):
        column = size - 1 - rank
        if values[column] < SINGULAR * values[-1]:
            return rank
        variances[rank] = values[column] / (days - 1)
        for entry in range(size):
            rows[rank, entry] = vectors[entry, column]
    return size
