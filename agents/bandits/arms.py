"""The bandits' arms: uncorrelated portfolios, one for each principal component (Shen et al., 2015)."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from nextopen.agents.spectrum import Spectrum
from nextopen.market.dataset import Floats, Ints
from nextopen.market.moments import psr_z
from nextopen.support.compiled import kernel, part

ZERO_SUM = 1e-8  # an eigenvector whose entries sum to less cannot be scaled to a portfolio
NET, GROSS = 0, 1  # Statistics have one row for net returns r, and one for gross returns 1 + r.

_psr_z = kernel(error_model="numpy")(psr_z)


class Arms(NamedTuple):
    """One day's arms, largest eigenvalue first. An arm that cannot be played has a Sharpe ratio of NaN."""

    scales: Floats  # [arm]: the amount of its eigenvector that it is
    variances: Floats  # [arm]
    sharpe: Floats  # [NET or GROSS, arm], per day
    z: Floats  # [NET or GROSS, arm]: by how many standard errors the Sharpe ratio beats the mean of all arms
    probability: Floats  # [NET or GROSS, arm]: the probabilistic Sharpe ratio


def arms_of(spectrum: Spectrum, l1: bool = False) -> Arms:
    """Scale each eigenvector so that its entries sum to one or, with `l1`, their absolute values do."""
    count, sums = len(spectrum.sums), spectrum.sums
    sizes = abs(spectrum.directions.dot(spectrum.basis)).sum(axis=1) if l1 else abs(sums)
    arms = Arms(np.empty(count), np.empty(count), *np.empty((3, 2, count)))
    _measure(sums, sizes, spectrum.means, spectrum.scores, arms)
    return arms


@kernel(error_model="numpy", fastmath={"reassoc"})
def _measure(sums: Floats, sizes: Floats, means: Floats, scores: Floats, arms: Arms) -> None:
    """Fill in the arms' scales and statistics."""
    scales, variances, sharpe, z, probability = arms
    count, days = scores.shape
    skew, kurtosis = np.empty(count), np.empty(count)
    for arm in range(count):
        total, mean = sums[arm], means[arm]
        scale = scales[arm] = np.nan if abs(total) < ZERO_SUM else 1 / math.copysign(sizes[arm], total)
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
        benchmark = _mean_of_known(sharpe[kind])
        for arm in range(count):
            ratio = sharpe[kind, arm]
            z[kind, arm] = 0.0 if ratio == benchmark else _psr_z(ratio, benchmark, days, skew[arm], kurtosis[arm])
            probability[kind, arm] = 0.5 * math.erfc(-z[kind, arm] / math.sqrt(2))


@part
def _mean_of_known(values: Floats) -> float:
    """A kernel that called `np.nanmean` would import scipy each time that it is loaded."""
    total, count = 0.0, 0
    for value in values:
        if not math.isnan(value):
            total, count = total + value, count + 1
    return total / count


@kernel()
def add_exploration_bonus(scores: Floats, pulls: Ints, rounds: int, window: int) -> None:
    """Add UCB1's bonus to each score. The window counts as that many earlier pulls of every arm."""
    log_rounds = math.log(rounds + window)
    for arm in range(len(scores)):
        scores[arm] += math.sqrt(2 * log_rounds / (window + pulls[arm]))


@kernel()
def play(arms: Arms, scores: Floats, split: int, swapped: bool, amounts: Floats) -> tuple[int, int, float]:
    """Mix each group's best arm, as `amounts` of eigenvectors. Returns both, -1 for none, and the first's share."""
    variances = arms.variances
    first, second = _best(scores, 0, min(split, len(scores))), _best(scores, split, len(scores))
    if first < 0 or second < 0:
        share = 1.0 if first >= 0 else 0.0
    else:
        # The arms are uncorrelated, so each one's share for least variance is the other's part of their sum.
        share = variances[first if swapped else second] / (variances[first] + variances[second])
    for arm, portion in ((first, share), (second, 1 - share)):
        if arm >= 0:
            amounts[arm] = portion * arms.scales[arm]
    return first, second, share


@kernel()
def _best(scores: Floats, start: int, stop: int) -> int:
    best = -1
    for arm in range(start, stop):
        if math.isfinite(scores[arm]) and (best < 0 or scores[arm] > scores[best]):
            best = arm
    return best
