"""What can be said of a sweep's winner, in figures and in words."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from nextopen.market.dataset import Dates, Floats

CONFIDENCE = 0.95


@dataclass(frozen=True, eq=False)
class WalkForward:
    """The record of holding, in each stretch of days, the point that had done best before it."""

    dates: Dates = field(repr=False)
    wealth: Floats = field(repr=False)  # Starting from 1.
    benchmark: Floats = field(repr=False)
    choices: list[tuple[str, str]] = field(repr=False)  # The date of each choice, and the run chosen.
    sharpe: float
    average_sharpe: float  # Of the points still running at the first choice, over the same days.
    benchmark_sharpe: float


@dataclass(frozen=True, eq=False)
class Verdict:
    """Whether the best point of a date window is better than a search among so many would find by luck."""

    window: str  # Empty unless the sweep has date windows.
    start: str
    end: str
    trials: int
    best: str  # The name of its run.
    sharpe: float
    hurdle: float  # The yearly Sharpe ratio that luck alone is expected to give the best of the trials.
    deflated_sharpe: float
    deflated_alpha: float  # The same test, with the benchmark hedged out.
    overfitting: float
    walk_forward: WalkForward | None

    @property
    def significant(self) -> bool:
        return is_significant(self.deflated_sharpe, self.deflated_alpha)

    @property
    def conclusion(self) -> str:
        return conclusion(self.deflated_sharpe, self.deflated_alpha, "the best point")

    @property
    def lines(self) -> list[str]:
        trials = f"the best of {self.trials:,} trials" if self.trials > 1 else "a single trial"
        lines = [
            f"Best: {self.best}, with a Sharpe ratio of {self.sharpe:.2f}. Luck gives {trials} {self.hurdle:.2f}.",
            f"Deflated Sharpe ratio: {_shown(self.deflated_sharpe, '.3f')}, and {_shown(self.deflated_alpha, '.3f')} "
            f"with the benchmark hedged out. Both should reach {CONFIDENCE}.",
        ]
        if walk := self.walk_forward:
            lines += [
                f"Probability of backtest overfitting: {self.overfitting:.0%}. Choosing at random gives 50%.",
                f"Walk-forward from {walk.dates[0]}: choosing the best so far had a Sharpe ratio of "
                f"{_shown(walk.sharpe, '.2f')}, the average point {walk.average_sharpe:.2f}, "
                f"the benchmark {_shown(walk.benchmark_sharpe, '.2f')}.",
            ]
        else:
            lines.append("There are too few points or days for the probability of overfitting, or for walk-forward.")
        return [*lines, self.conclusion]


def is_significant(deflated_sharpe: float, deflated_alpha: float) -> bool:
    """A rising market lifts every long portfolio's Sharpe ratio, so skill has to pass both tests."""
    return deflated_sharpe >= CONFIDENCE and deflated_alpha >= CONFIDENCE


def conclusion(deflated_sharpe: float, deflated_alpha: float, winner: str) -> str:
    if is_significant(deflated_sharpe, deflated_alpha):
        return f"Significant: neither the search nor the benchmark explains {winner}."
    if deflated_sharpe >= CONFIDENCE:
        return f"Not significant: {winner} beats cash, but its exposure to the benchmark can explain that."
    if deflated_alpha >= CONFIDENCE:
        return f"Not significant as it stands, though {winner} is once the benchmark is hedged out."
    return f"Not significant: luck can explain {winner}."


def _shown(value: float, form: str) -> str:
    return "undefined" if math.isnan(value) else format(value, form)
