"""Rank the points that ran over the same dates, and judge the best. Only one equity curve is in memory at a time."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nextopen.analysis import statistics
from nextopen.market.dataset import Floats
from nextopen.market.moments import psr_z
from nextopen.sweeps import luck
from nextopen.sweeps.verdict import Verdict, WalkForward

FIGURES = ("sharpe", "yearly_return", "volatility", "max_drawdown", "deflated_sharpe", "deflated_alpha")
FEWEST_RETURNS = 4  # for a skew and a kurtosis


@dataclass(frozen=True, slots=True)
class Sample:
    """What the deflated Sharpe ratio needs to know of some returns."""

    sharpe: float  # per period
    skew: float
    kurtosis: float
    count: int

    @classmethod
    def of(cls, returns: Floats) -> Sample:
        return cls(statistics.sharpe(returns, 1), *statistics.skew_kurtosis(returns), len(returns))

    @property
    def t(self) -> float:
        """Luck gives this the same spread whatever the length, so windows can be pooled."""
        return self.sharpe * math.sqrt(self.count)

    def deflated(self, hurdle_t: float) -> float:
        """The confidence that the true Sharpe ratio is above the one that has this t."""
        with np.errstate(divide="ignore", invalid="ignore"):
            z = psr_z(np.float64(self.sharpe), hurdle_t / math.sqrt(self.count), self.count, self.skew, self.kurtosis)
        return 0.5 * math.erfc(-z / math.sqrt(2))


def judge(connection: sqlite3.Connection, windows: Sequence[list[dict[str, Any]]], trials: int) -> list[Verdict]:
    """Give each point its figures and its rank within its window. Any window's winner might be the one that gets
    quoted, so all of them face the hurdle that the whole sweep sets."""
    contests = [Contest(connection, points) for points in windows if any(point["trading_from"] for point in points)]
    ranked = [entrant for contest in contests for entrant in contest.ranked]
    hurdle = luck.expected_maximum(trials, _variance([entrant.plain for entrant in ranked]))
    # Hedged, a point that merely tracks the benchmark shows its fees as a huge negative ratio. That spread is no luck,
    # whose variance is 1 at most.
    hedged_hurdle = luck.expected_maximum(trials, min(_variance([entrant.hedged for entrant in ranked]), 1.0))
    for entrant in ranked:
        entrant.point["deflated_sharpe"] = entrant.plain.deflated(hurdle)
        entrant.point["deflated_alpha"] = entrant.hedged.deflated(hedged_hurdle)
    with threadpool_limits(1, "blas"):  # the products are small, and must not depend on the number of cores
        return [contest.verdict(trials, hurdle) for contest in contests if contest.ranked]


def _variance(samples: Sequence[Sample]) -> float:
    """Of the trials' t. With one to go by, that of independent trials is assumed."""
    values = [sample.t for sample in samples if not math.isnan(sample.t)]
    return float(np.var(values, ddof=1)) if len(values) > 1 else 1.0


@dataclass(frozen=True, slots=True)
class Entrant:
    point: dict[str, Any]
    plain: Sample
    hedged: Sample  # of its returns less its beta times the benchmark's


class Contest:
    def __init__(self, connection: sqlite3.Connection, points: Sequence[dict[str, Any]]) -> None:
        self._connection = connection
        self._first = int(np.datetime64(max(point["trading_from"] or "" for point in points)).astype(np.int64))
        longest = max(points, key=lambda point: point["last_day"] or "")
        self._dates = self._column(longest, "day").astype(np.int64).astype("datetime64[D]")
        self._periods, self._days = statistics.periods_per_year(self._dates), len(self._dates) - 1
        self._benchmarks: dict[tuple[str, str], Floats] = {}
        self.ranked: list[Entrant] = []
        # Points that failed or were ruined stay among these: leaving them out would use hindsight.
        self._tried: list[dict[str, Any]] = []
        self._sums, self._lengths = np.empty((len(points), 2, luck.BLOCKS)), np.empty(len(points), np.int64)
        if self._days >= FEWEST_RETURNS:
            for point in points:
                self._enter(point)
        self.ranked.sort(key=lambda entrant: -entrant.plain.sharpe)
        for rank, entrant in enumerate(self.ranked, 1):
            entrant.point["rank"] = rank

    def _column(self, point: dict[str, Any], name: str) -> Floats:
        query = f"SELECT {name} FROM equity_rows WHERE run_id = ? AND day >= ? ORDER BY day"
        return np.fromiter(chain.from_iterable(self._connection.execute(query, (point["id"], self._first))), float)

    def _benchmark(self, point: dict[str, Any]) -> Floats:
        """Its returns, read once for all the finished points that share it."""
        if (key := (point["fingerprint"], point["benchmark"])) not in self._benchmarks:
            self._benchmarks[key] = self._padded(self._column(point, "benchmark"))
        return self._benchmarks[key]

    def _padded(self, equity: Floats) -> Floats:
        """Returns for every day: an account loses all it has at most, and earns nothing once it has stopped."""
        returns, known = np.zeros(self._days), statistics.simple_returns(equity)
        returns[: len(known)] = known.clip(min=-1)
        return returns

    def _enter(self, point: dict[str, Any]) -> None:
        equity = self._column(point, "equity")
        returns = self._padded(equity)
        if not point["trading_from"] or math.isnan((plain := Sample.of(returns)).sharpe):
            return
        self._sums[len(self._tried)], self._lengths[len(self._tried)] = luck.block_sums(returns), len(equity) - 1
        self._tried.append(point)
        if point["status"] == "finished":
            benchmark = self._benchmark(point)
            beta = np.nan_to_num(statistics.alpha_beta(returns, benchmark, self._periods)[1])
            self.ranked.append(Entrant(point, plain, Sample.of(returns - beta * benchmark)))
            point["sharpe"] = statistics.sharpe(returns, self._periods)
            point["yearly_return"] = statistics.yearly_return(self._dates, equity)
            point["volatility"] = statistics.volatility(returns, self._periods)
            point["max_drawdown"] = statistics.max_drawdown(equity)

    def verdict(self, trials: int, hurdle_t: float) -> Verdict:
        best, tried = self.ranked[0].point, luck.Trials(self._sums[: len(self._tried)], self._days)
        has_choice = len(self._tried) > 1 and self._days >= luck.BLOCKS * luck.FEWEST_DAYS_A_BLOCK
        return Verdict(
            window=best["window"],
            start=str(self._dates[0]),
            end=str(self._dates[-1]),
            trials=trials,
            best=best["run"],
            sharpe=best["sharpe"],
            hurdle=hurdle_t * math.sqrt(self._periods / self._days),
            deflated_sharpe=best["deflated_sharpe"],
            deflated_alpha=best["deflated_alpha"],
            overfitting=tried.overfitting() if has_choice else math.nan,
            walk_forward=self._walk_forward(tried, self._benchmark(best)) if has_choice else None,
        )

    def _walk_forward(self, tried: luck.Trials, benchmark: Floats) -> WalkForward:
        edges = luck.block_edges(self._days)[luck.TRAINING_BLOCKS :]
        returns, choices = np.zeros(self._days), []
        lengths = self._lengths[: len(self._tried)]
        chosen = tried.best_so_far(lengths)
        for trial, first, stop in zip(chosen, edges[:-1], edges[1:], strict=True):
            if trial >= 0:
                returns[first:stop] = self._padded(self._column(self._tried[trial], "equity"))[first:stop]
                choices.append((str(self._dates[first]), self._tried[trial]["run"]))
        returns, benchmark = returns[edges[0] :], benchmark[edges[0] :]
        wealth = _compounded(returns)
        return WalkForward(
            dates=self._dates[edges[0] :],
            wealth=wealth,
            benchmark=_compounded(benchmark),
            choices=choices,
            sharpe=statistics.sharpe(statistics.simple_returns(wealth), self._periods),
            average_sharpe=tried.average_after_training(lengths) * math.sqrt(self._periods),
            benchmark_sharpe=statistics.sharpe(benchmark, self._periods),
        )


def _compounded(returns: Floats) -> Floats:
    return np.concatenate([[1.0], np.cumprod(1 + returns)])
