"""The principal components of recent returns, worked out once a day for all the agents that use them."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nextopen.market.dataset import Floats, Ints
from nextopen.market.market import Market
from nextopen.market.view import MarketView
from nextopen.support.compiled import kernel

MOST_MISSING = 0.5  # An asset without a price on more than this share of the window's days is left out.
CONSTANT = 1e-24  # A smaller variance of returns is only the rounding of prices.
SINGULAR = 1e-12  # An eigenvalue below this share of the largest is rounding too.
CORES = min(os.cpu_count() or 1, 4)
FEWEST_VALUES_FOR_THREADS = 10_000  # With fewer returns in a window, Python's own share of the work is too large.
MOST_VALUES_PREPARED = 2_000_000  # The spectra of the coming days then take about 25 MB.


class Spectrum(NamedTuple):
    """The principal components of a window of returns: those of positive variance, largest first.

    It covers the assets whose returns are known, as `returns_over_gaps` has them, and vary.
    """

    positions: Ints  # of those assets in `day.symbols`
    deviations: Floats  # [asset, day]: returns less their mean
    variances: Floats  # [component]: the covariance's eigenvalues
    # Its eigenvectors, of length one, are `directions @ basis`. That product is slow, and few agents need all of it.
    directions: Floats
    basis: Floats
    sums: Floats  # [component]: of each eigenvector's entries
    means: Floats  # [component]: the mean return of each eigenvector, taken as a portfolio
    scores: Floats  # [component, day]: the deviations of those portfolios

    def combined(self, amounts: Floats) -> Floats:
        """The weight of each asset in a portfolio with these amounts of the eigenvectors."""
        return amounts.dot(self.directions).dot(self.basis)


# For each market and window, the day that was last asked for and the spectra of the days after it.
_prepared: WeakKeyDictionary[Market, dict[int, tuple[int, dict[int, Spectrum]]]] = WeakKeyDictionary()


def spectrum_on(market: Market, day: int, window: int) -> Spectrum:
    """A spectrum depends on the market alone. So if large ones are wanted daily, all cores make many days' at once.

    Each is made from its own day's view, and is handed out only on that day.
    """

    def returns_on(day: int) -> Floats:
        return returns_over_gaps(MarketView(market, day, market.universe(day), {}), window)

    by_window = _prepared.setdefault(market, {})
    last_asked, spectra = by_window.get(window, (-1, {}))
    if day not in spectra:
        returns = returns_on(day)
        if day != last_asked + 1 or returns.size < FEWEST_VALUES_FOR_THREADS or CORES == 1:
            spectra = {day: decompose(returns)}
        else:
            later = range(day + 1, min(day + MOST_VALUES_PREPARED // returns.size, len(market)))
            with ThreadPoolExecutor(CORES) as pool:
                made = pool.map(decompose, chain([returns], map(returns_on, later)))
                spectra = dict(zip([day, *later], made, strict=True))
    by_window[window] = day, spectra
    return spectra.pop(day)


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
        variances, directions = _components(deviations.dot(deviations.T), days)
        scores, basis = directions.dot(deviations), np.identity(assets)
    else:
        # The days' Gram matrix is the smaller one, and has the same positive eigenvalues.
        variances, directions = _components(deviations.T.dot(deviations), days)
        lengths = np.sqrt(variances * (days - 1))[:, None]
        scores, directions, basis = directions * lengths, directions / lengths, deviations.T
    sums, means = directions.dot(basis.sum(axis=1)), directions.dot(basis.dot(means))
    return Spectrum(positions, deviations, variances, directions, basis, sums, means, scores)


def _components(products: Floats, days: int) -> tuple[Floats, Floats]:
    """The positive variances, largest first, and a row for each one's eigenvector."""
    values, vectors = np.linalg.eigh(products)
    variances, rows = np.empty(len(values)), np.empty(vectors.shape)
    count = _largest_first(values, vectors, days, variances, rows)
    return variances[:count], rows[:count]


# The kernels fill arrays that they are given: handing a new one out of compiled code takes longer than their sums.
@kernel(nogil=True, fastmath={"reassoc"})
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


@kernel(nogil=True)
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
