"""The bandits' arms: uncorrelated portfolios, one for each principal component (Shen et al., 2015)."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from nextopen.agents.spectrum import Spectrum
from nextopen.market.dataset import Floats, Ints
from nextopen.market.moments import psr_z

ZERO_SUM = 1e-8  # an eigenvector whose entries sum to less cannot be scaled to a portfolio
NET, GROSS = 0, 1  # the rows of what depends on whether a return is r or 1 + r

_psr_z = njit(cache=True, error_model="numpy")(psr_z)


class Arms(NamedTuple):
    """By rank, largest eigenvalue first. An arm that cannot be played has a Sharpe ratio of NaN."""

    positions: Ints  # of the assets in `day.symbols`
    weights: Floats  # [arm, asset]
    variances: Floats  # [arm]
    sharpe: Floats  # [NET or GROSS, arm], per day
    z: Floats  # the same: by how many standard errors that beats the mean of all arms
    probability: Floats  # the same: the probabilistic Sharpe ratio


def arms_of(spectrum: Spectrum, l1: bool = False) -> Arms:
    """Scale each eigenvector so that its entries sum to one or, with `l1`, their absolute values do."""
    weights, variances, table = _measure(spectrum.means, spectrum.loadings, spectrum.scores, l1)
    return Arms(spectrum.positions, weights, variances, table[0], table[1], table[2])


@njit(cache=True, error_model="numpy", fastmath={"reassoc"})
def _measure(means: Floats, loadings: Floats, scores: Floats, l1: bool) -> tuple[Floats, Floats, Floats]:
    (count, assets), days = loadings.shape, scores.shape[1]
    weights, variances, table = np.empty((count, assets)), np.empty(count), np.empty((3, 2, count))
    sharpe, z, probability = table[0], table[1], table[2]
    skew, kurtosis = np.empty(count), np.empty(count)
    for arm in range(count):
        total = length = mean = 0.0
        for asset in range(assets):
            total += loadings[arm, asset]
            length += abs(loadings[arm, asset])
            mean += loadings[arm, asset] * means[asset]
        scale = np.nan if abs(total) < ZERO_SUM else 1 / (math.copysign(length, total) if l1 else total)
        for asset in range(assets):
            weights[arm, asset] = loadings[arm, asset] * scale

        second = third = fourth = 0.0
        for day in range(days):
            square = scores[arm, day] * scores[arm, day]
            second += square
            third += square * scores[arm, day]
            fourth += square * square
        variances[arm] = second / (days - 1) * scale * scale
        skew[arm] = math.copysign(1.0, total) * third / second / math.sqrt(second / days)
        kurtosis[arm] = days * fourth / second / second
        sharpe[NET, arm] = mean * scale / math.sqrt(variances[arm])
        sharpe[GROSS, arm] = (1 + mean * scale) / math.sqrt(variances[arm])

    for kind in range(2):
        benchmark = np.nanmean(sharpe[kind])
        for arm in range(count):
            ratio = sharpe[kind, arm]
            z[kind, arm] = 0.0 if ratio == benchmark else _psr_z(ratio, benchmark, days, skew[arm], kurtosis[arm])
            probability[kind, arm] = 0.5 * math.erfc(-z[kind, arm] / math.sqrt(2))
    return weights, variances, table


@njit(cache=True)
def upper_bounds(rewards: Floats, pulls: Ints, rounds: int, window: int) -> Floats:
    """UCB1, with the window counted as that many earlier pulls of every arm."""
    bounds, log_rounds = np.empty(len(rewards)), math.log(rounds + window)
    for arm in range(len(rewards)):
        bounds[arm] = rewards[arm] + math.sqrt(2 * log_rounds / (window + pulls[arm]))
    return bounds


@njit(cache=True)
def best_of_each(scores: Floats, split: int) -> tuple[int, int]:
    """The best arm among the first `split` and among the rest; -1 where there is none to play."""
    first = second = -1
    for arm in range(len(scores)):
        if not math.isfinite(scores[arm]):
            continue
        if arm < split and (first < 0 or scores[arm] > scores[first]):
            first = arm
        if arm >= split and (second < 0 or scores[arm] > scores[second]):
            second = arm
    return first, second


@njit(cache=True)
def mix(weights: Floats, first: int, second: int, share: float, positions: Ints, size: int) -> Floats:
    """`share` in the first arm and the rest in the second, laid out over the whole universe."""
    mixed = np.zeros(size)
    for asset in range(len(positions)):
        mixed[positions[asset]] = share * weights[first, asset] + (1 - share) * weights[second, asset]
    return mixed
