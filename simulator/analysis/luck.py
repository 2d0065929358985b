"""How much of a search's best result is luck. docs/sweeps.md gives the formulas and their sources."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist

import numpy as np

from nextopen.analysis import statistics
from nextopen.analysis.statistics import ROUNDING
from nextopen.market.dataset import Floats, Ints
from nextopen.market.moments import psr_z

FEWEST_RETURNS = 4  # A skew and a kurtosis need this many.
BLOCKS = 16  # The days are cut into this many blocks, which can be halved in 12,870 ways.
FEWEST_DAYS_A_BLOCK = 2
TRAINING_BLOCKS = 4  # Walk-forward makes its first choice after these.
TRIALS_AT_ONCE = 16  # Few enough for their Sharpe ratios over all the halves to stay in the processor's cache.


def expected_maximum(trials: int, variance: float) -> float:
    """The best of so many independent Sharpe ratios whose true value is 0 (Bailey and López de Prado, 2014)."""
    if trials < 2:
        return 0.0
    quantile, gamma = NormalDist().inv_cdf, np.euler_gamma
    return math.sqrt(variance) * ((1 - gamma) * quantile(1 - 1 / trials) + gamma * quantile(1 - 1 / (trials * math.e)))


@dataclass(frozen=True, slots=True)
class ReturnMoments:
    """What the deflated Sharpe ratio needs to know of a series of returns."""

    sharpe: float  # Per period.
    skew: float
    kurtosis: float
    count: int

    @classmethod
    def of(cls, returns: Floats) -> ReturnMoments:
        return cls(statistics.sharpe(returns, 1), *statistics.skew_kurtosis(returns), len(returns))

    @property
    def t(self) -> float:
        """The t statistic of the mean. Luck spreads it equally at any length, so date windows can be pooled."""
        return self.sharpe * math.sqrt(self.count)

    def deflated(self, hurdle_t: float) -> float:
        """The confidence that the true Sharpe ratio is above the one whose t statistic is `hurdle_t`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            z = psr_z(np.float64(self.sharpe), hurdle_t / math.sqrt(self.count), self.count, self.skew, self.kurtosis)
        return 0.5 * math.erfc(-z / math.sqrt(2))


def variance_of_t(trials: Sequence[ReturnMoments]) -> float:
    """With only one trial to go by, this assumes the variance that independent trials have."""
    values = [trial.t for trial in trials if not math.isnan(trial.t)]
    return float(np.var(values, ddof=1)) if len(values) > 1 else 1.0


def block_edges(days: int) -> Ints:
    return np.arange(BLOCKS + 1) * days // BLOCKS


def block_sums(returns: Floats) -> Floats:
    """Two rows: each block's sum of returns, and of their squares. That is all that `Trials` needs."""
    return np.add.reduceat([returns, returns * returns], block_edges(len(returns))[:-1], axis=1)


@dataclass(frozen=True)
class Trials:
    """Trials over the same days, as `block_sums`."""

    sums: Floats  # Indexed by trial, then power (returns or their squares), then block.
    days: int

    def sharpe(self, subsets: Floats, trials: slice = slice(None)) -> Floats:
        """Per period, for each trial (rows) over each subset of blocks (columns of 0 and 1). Cash scores 0."""
        count = np.diff(block_edges(self.days)) @ subsets
        mean, mean_square = self.sums[trials, 0] @ subsets / count, self.sums[trials, 1] @ subsets / count
        variance = mean_square - mean * mean
        variance[variance <= ROUNDING * (mean_square + ROUNDING)] = np.inf
        return mean / np.sqrt(variance * (count / (count - 1)))

    def overfitting(self) -> float:
        """The probability of backtest overfitting (Bailey, Borwein, López de Prado and Zhu, 2017).

        It is the share of the ways to halve the blocks in which the best trial of one half is below the median in the
        other. Exactly at the median counts as half.
        """
        chosen = np.array(list(combinations(range(BLOCKS), BLOCKS // 2)))
        halves, every = np.zeros((BLOCKS, len(chosen))), np.arange(len(chosen))
        halves[chosen.T, every] = 1
        groups = [slice(first, first + TRIALS_AT_ONCE) for first in range(0, len(self.sums), TRIALS_AT_ONCE)]

        # Combinations come in an order that, reversed, gives each one's complement.
        best_inside, its_outside = np.full(len(chosen), -np.inf), np.zeros(len(chosen))
        for group in groups:
            inside = self.sharpe(halves, group)
            winner = inside.argmax(axis=0)
            better = inside[winner, every] > best_inside
            best_inside[better] = inside[winner, every][better]
            its_outside[better] = inside[winner, every[::-1]][better]
        lead = np.zeros(len(chosen))  # How many trials the winner beats in the other half, less how many beat it.
        for group in groups:
            gaps = its_outside - self.sharpe(halves, group)[:, ::-1]
            lead += (gaps > ROUNDING).sum(axis=0) - (gaps < -ROUNDING).sum(axis=0)
        return float(np.mean((1 - np.sign(lead)) / 2))

    def best_so_far(self, lengths: Ints) -> Ints:
        """For each block after the training ones, the best trial over all earlier blocks; -1 if none is left.

        A trial that stopped after `lengths` days can be chosen until then, as nobody knew that it would.
        """
        blocks = np.arange(TRAINING_BLOCKS, BLOCKS)
        scores = self.sharpe((np.arange(BLOCKS)[:, None] < blocks).astype(float))
        alive = lengths[:, None] > block_edges(self.days)[blocks]
        return np.where(alive.any(axis=0), np.where(alive, scores, -np.inf).argmax(axis=0), -1)

    def average_after_training(self, lengths: Ints) -> float:
        """The mean Sharpe ratio, per period, on the days that walk-forward trades: what choosing blindly gives.

        Trials that had stopped by then could not have been chosen, so they are left out.
        """
        scores = self.sharpe((np.arange(BLOCKS)[:, None] >= TRAINING_BLOCKS).astype(float))
        return float(scores[lengths > block_edges(self.days)[TRAINING_BLOCKS]].mean())
