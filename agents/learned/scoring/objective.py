"""What makes a map good: the performance functional, and the Gamma likelihood of its value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nextopen.market.dataset import Floats
from nextopen.support.blame import blamed_on
from nextopen.support.compiled import kernel
from nextopen.support.errors import AgentError

# The paper's excess wealth of 7 after ten years means beating equal weights by about this much a year.
GREEDY_EXCESS = 0.135
GREEDY_SD = 0.5 / 7  # as a share of the mean
SHARPE_MEAN, SHARPE_SD = 2.0, 0.25  # the paper's 2 and 0.5, the sd again as a share of the mean
# An excess below this share of wealth is float32 rounding. It counts as zero, or the benchmark could beat itself.
ROUNDING = 5e-5
MISSED_SDS = 2.0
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
    years: float  # less what is forgotten
    memory: Floats | None = None  # how much each day counts, from 0 to 1; None if nothing is forgotten

    @property
    def name(self) -> str:
        return self.kind if isinstance(self.kind, str) else getattr(self.kind, "__name__", "function")

    @property
    def needs_closes(self) -> bool:
        """Plain terminal wealth is the same from returns between opens, which are quicker to work out."""
        return self.kind != "excess" or self.memory is not None

    def __call__(self, batches: Iterable[np.ndarray]) -> Floats:
        """The objective of each column of daily returns. Minus infinity where it is undefined."""
        values = np.concatenate([self._of(returns) for returns in batches])
        return np.where(np.isfinite(values), np.minimum(values, LARGEST), -np.inf)

    def _of(self, returns: np.ndarray) -> Floats:
        if self.kind == "excess":
            wealth = self._wealth(returns)
            excess = wealth - self._benchmark_wealth
            return np.where(abs(excess) < ROUNDING * wealth, 0.0, excess)
        returns = returns.astype(float)
        if isinstance(self.kind, str):
            return self._sharpe(returns)
        with blamed_on(f"the objective {self.name}"):
            return np.array([float(self.kind(column, self.benchmark.copy())) for column in returns.T.copy()])

    def _wealth(self, returns: np.ndarray) -> Floats:
        """Terminal wealth, in which each day's log return counts as much as it is remembered."""
        if self.memory is None:
            return terminal_wealth(returns)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.exp(self.memory @ np.log1p(returns))

    @cached_property
    def _benchmark_wealth(self) -> float:
        return float(self._wealth(self.benchmark))

    def _sharpe(self, returns: Floats) -> Floats:
        memory = np.ones(len(returns)) if self.memory is None else self.memory
        days = memory.sum()
        mean = memory @ returns / days
        variance = memory @ (returns - mean) ** 2 / (days - memory @ memory / days)  # That is n - 1 if all are 1.
        with np.errstate(divide="ignore", invalid="ignore"):
            return math.sqrt(days / self.years) * mean / np.sqrt(variance)

    def target(self, mean: float | None, sd: float | None) -> ObjectiveTarget:
        if self.kind == "sharpe":
            mean = mean or SHARPE_MEAN
            return ObjectiveTarget(mean, sd or SHARPE_SD * mean)
        mean = mean or self._benchmark_wealth * ((1 + GREEDY_EXCESS) ** self.years - 1)
        if not mean > 0:
            raise AgentError("the benchmark lost everything, so no target follows from it: set target_mean")
        return ObjectiveTarget(mean, sd or GREEDY_SD * mean)


def terminal_wealth(returns: np.ndarray) -> Floats:
    """Of one series of returns, or of each column."""
    wealth = np.ones(returns.shape[1:])
    _compound(np.ascontiguousarray(returns).reshape(len(returns), wealth.size), wealth.reshape(-1))
    return wealth


@kernel(nogil=True)
def _compound(returns: np.ndarray, wealth: np.ndarray) -> None:
    """Multiply `wealth` by each day's growth, in double precision. numpy would first make a slow copy."""
    for day in range(returns.shape[0]):
        for column in range(returns.shape[1]):
            wealth[column] *= np.float64(returns[day, column]) + 1


@dataclass(frozen=True)
class ObjectiveTarget:
    """The likelihood of a map: a Gamma density of its objective, with this mean and standard deviation."""

    mean: float
    sd: float

    @property
    def least(self) -> float:
        """An objective below this has missed the target."""
        return self.mean - MISSED_SDS * self.sd

    def is_missed_by(self, value: float) -> bool:
        return abs(value - self.mean) > MISSED_SDS * self.sd

    def at_most(self, mean: float) -> ObjectiveTarget:
        """A target that is no higher, and as wide in proportion."""
        return self if self.mean <= mean else ObjectiveTarget(mean, self.sd * mean / self.mean)

    def log_density(self, values: Floats) -> Floats:
        """Of positive values, up to a constant. The paper's shape is 196, which overflows anywhere but in logs."""
        shape, ratio = (self.mean / self.sd) ** 2, values / self.mean
        return (shape - 1) * np.log(ratio) - shape * (ratio - 1)
