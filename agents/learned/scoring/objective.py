"""What makes a map good: the performance functional, and the Gamma likelihood of its value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from nextopen.agents.learned.scoring.kernel import compound
from nextopen.market.dataset import Floats
from nextopen.support.blame import blamed_on
from nextopen.support.errors import AgentError

# The paper's excess wealth of 7 after ten years means beating equal weights by about this much a year.
GREEDY_EXCESS = 0.135
GREEDY_SD = 0.5 / 7  # as a share of the mean
SHARPE_MEAN, SHARPE_SD = 2.0, 0.25  # the paper's 2 and 0.5, the sd again as a share of the mean
# An excess below this share of wealth is float32 rounding. It counts as zero, or the benchmark could beat itself.
ROUNDING = 5e-5
LARGEST = 1e100  # far beyond any target, and small enough for the likelihood's arithmetic


class NoPositiveObjective(AgentError):
    """No map has a positive objective, so there is no posterior to sample."""

    def __init__(self, best: float) -> None:
        super().__init__(
            f"no map was found with a positive objective (the best had {best:.4g}), and the likelihood is zero "
            "elsewhere, so there is no posterior. Try another span, benchmark or objective"
        )


@dataclass(frozen=True)
class Objective:
    """Turns a map's daily returns into one number, of which more is better."""

    kind: str | Callable[..., float]  # excess, sharpe, or a function of a map's and the benchmark's daily returns
    benchmark: Floats  # daily returns
    years: float

    @property
    def name(self) -> str:
        return self.kind if isinstance(self.kind, str) else getattr(self.kind, "__name__", "function")

    def __call__(self, batches: Iterable[np.ndarray]) -> Floats:
        """The objective of each column of daily returns. Minus infinity where it is undefined."""
        values = np.concatenate([self._of(returns) for returns in batches])
        return np.where(np.isfinite(values), np.minimum(values, LARGEST), -np.inf)

    def _of(self, returns: np.ndarray) -> Floats:
        if self.kind == "excess":
            wealth = terminal_wealth(returns)
            excess = wealth - terminal_wealth(self.benchmark)
            return np.where(abs(excess) < ROUNDING * wealth, 0.0, excess)
        returns = returns.astype(float)
        if isinstance(self.kind, str):
            with np.errstate(divide="ignore", invalid="ignore"):
                return math.sqrt(len(returns) / self.years) * returns.mean(axis=0) / returns.std(axis=0, ddof=1)
        with blamed_on(f"the objective {self.name}"):
            return np.array([float(self.kind(column, self.benchmark.copy())) for column in returns.T.copy()])

    def target(self, mean: float | None, sd: float | None) -> Target:
        if self.kind == "sharpe":
            mean = mean or SHARPE_MEAN
            return Target(mean, sd or SHARPE_SD * mean)
        mean = mean or float(terminal_wealth(self.benchmark)) * ((1 + GREEDY_EXCESS) ** self.years - 1)
        if not mean > 0:
            raise AgentError("the benchmark lost everything, so no target follows from it: set target_mean")
        return Target(mean, sd or GREEDY_SD * mean)


def terminal_wealth(returns: np.ndarray) -> Floats:
    """Of one series of returns, or of each column."""
    wealth = np.ones(returns.shape[1:])
    compound(np.ascontiguousarray(returns).reshape(len(returns), wealth.size), wealth.reshape(-1))
    return wealth


@dataclass(frozen=True)
class Target:
    """The likelihood of a map: a Gamma density of its objective, with this mean and standard deviation."""

    mean: float
    sd: float

    def log_density(self, values: Floats) -> Floats:
        """Of positive values, up to a constant. The paper's shape is 196, which overflows anywhere but in logs."""
        shape, ratio = (self.mean / self.sd) ** 2, values / self.mean
        return (shape - 1) * np.log(ratio) - shape * (ratio - 1)
