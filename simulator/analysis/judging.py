"""Rank the points that ran over the same dates, and judge the best. Only one equity curve is in memory at a time."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from nextopen.analysis import luck, statistics
from nextopen.analysis.curves import with_funding
from nextopen.analysis.luck import ReturnMoments
from nextopen.analysis.verdict import Verdict, WalkForward
from nextopen.market.dataset import Floats
from nextopen.storage.points import PointRecord, read_curve, read_funding


@dataclass(slots=True)
class Score:
    """A point's rank within its date window, and its figures. A point that cannot be ranked has the defaults."""

    rank: int | None = None
    sharpe: float = math.nan
    yearly_return: float = math.nan
    volatility: float = math.nan
    max_drawdown: float = math.nan
    deflated_sharpe: float = math.nan
    deflated_alpha: float = math.nan


@dataclass(frozen=True, slots=True)
class Candidate:
    """A point that finished with a Sharpe ratio, and so could be the winner."""

    point: PointRecord
    score: Score
    plain: ReturnMoments
    hedged: ReturnMoments  # Of its returns less its beta times the benchmark's.


def judge(
    connection: sqlite3.Connection, windows: Mapping[str, Sequence[PointRecord]], trials: int
) -> tuple[dict[int, Score], list[Verdict]]:
    """The scores of the ranked points by their numbers, and a verdict for each date window that has such a point.

    The user might quote any window's winner, so all of them face the hurdle that the whole sweep sets.
    """
    rankings = [
        WindowRanking(connection, window, points)
        for window, points in windows.items()
        if any(point.trading_from for point in points)
    ]
    candidates = [candidate for ranking in rankings for candidate in ranking.candidates]
    hurdle = luck.expected_maximum(trials, luck.variance_of_t([candidate.plain for candidate in candidates]))
    # Once hedged, a point that merely tracks the benchmark shows its fees as a huge negative ratio. Luck did not
    # cause that spread, so the variance is capped at 1, which is the most that luck can give.
    hedged_variance = min(luck.variance_of_t([candidate.hedged for candidate in candidates]), 1.0)
    hedged_hurdle = luck.expected_maximum(trials, hedged_variance)
    for candidate in candidates:
        candidate.score.deflated_sharpe = candidate.plain.deflated(hurdle)
        candidate.score.deflated_alpha = candidate.hedged.deflated(hedged_hurdle)
    with threadpool_limits(1, "blas"):  # The products are small, and must not depend on the number of cores.
        verdicts = [ranking.verdict(trials, hurdle) for ranking in rankings if ranking.candidates]
    return {candidate.point.number: candidate.score for candidate in candidates}, verdicts


class WindowRanking:
    """The points of one date window, compared over the days on which all of them were trading."""

    def __init__(self, connection: sqlite3.Connection, window: str, points: Sequence[PointRecord]) -> None:
        self._connection, self._window = connection, window
        self._first = int(np.datetime64(max(point.trading_from or "" for point in points)).astype(np.int64))
        longest = max(points, key=lambda point: point.last_day or "")
        self._dates = self._curve(longest, "day").astype(np.int64).astype("datetime64[D]")
        self._periods, self._days = statistics.periods_per_year(self._dates), len(self._dates) - 1
        self._benchmarks: dict[tuple[str, str], Floats] = {}
        self.candidates: list[Candidate] = []  # Best first.
        # Points that failed or were ruined stay among those tried, because leaving them out would use hindsight.
        self._tried: list[PointRecord] = []
        self._sums = np.empty((len(points), 2, luck.BLOCKS))  # The `block_sums` of each point tried.
        self._lengths = np.empty(len(points), np.int64)  # The number of returns that each had before it stopped.
        if self._days >= luck.FEWEST_RETURNS:
            for point in points:
                self._add(point)
        self.candidates.sort(key=lambda candidate: -candidate.plain.sharpe)
        for rank, candidate in enumerate(self.candidates, 1):
            candidate.score.rank = rank

    def _curve(self, point: PointRecord, column: Literal["day", "equity", "benchmark"]) -> Floats:
        return read_curve(self._connection, point, column, self._first)

    def _wealth_and_cash(self, point: PointRecord) -> tuple[Floats, Floats]:
        """A point's time-weighted wealth, and what its cash earned on each day while it ran."""
        equity, funding = self._curve(point, "equity"), read_funding(self._connection, point, self._first)
        if not (point.cash_rate or len(funding["day"])) or not len(equity):
            return equity, np.zeros(self._days)
        days = self._dates[: len(equity)].astype(np.int64)
        curve = with_funding({"day": days, "equity": equity}, funding, point.cash_rate)
        return curve["wealth"], self._padded(curve["riskless"])

    def _benchmark(self, point: PointRecord) -> Floats:
        """The returns of a point's benchmark, which are read once for all the finished points that share it."""
        if (key := (point.fingerprint, point.benchmark)) not in self._benchmarks:
            self._benchmarks[key] = self._padded(self._curve(point, "benchmark"))
        return self._benchmarks[key]

    def _padded(self, equity: Floats) -> Floats:
        """A return for every day. An account loses at most all it has, and earns nothing once it has stopped."""
        returns, known = np.zeros(self._days), statistics.simple_returns(equity)
        returns[: len(known)] = known.clip(min=-1)
        return returns

    def _add(self, point: PointRecord) -> None:
        wealth, cash = self._wealth_and_cash(point)
        returns = self._padded(wealth)
        excess = returns - cash
        if not point.trading_from or math.isnan((plain := ReturnMoments.of(excess)).sharpe):
            return
        self._sums[len(self._tried)], self._lengths[len(self._tried)] = luck.block_sums(excess), len(wealth) - 1
        self._tried.append(point)
        if point.status == "finished":
            ours, benchmark = statistics.shared_days(excess, self._benchmark(point) - cash)
            beta = np.nan_to_num(statistics.alpha_beta(ours, benchmark, self._periods)[1])
            score = Score(
                sharpe=statistics.sharpe(excess, self._periods),
                yearly_return=statistics.yearly_return(self._dates, wealth),
                volatility=statistics.volatility(returns, self._periods),
                max_drawdown=statistics.max_drawdown(wealth),
            )
            self.candidates.append(Candidate(point, score, plain, ReturnMoments.of(ours - beta * benchmark)))

    def verdict(self, trials: int, hurdle_t: float) -> Verdict:
        best, tried = self.candidates[0], luck.Trials(self._sums[: len(self._tried)], self._days)
        has_choice = len(self._tried) > 1 and self._days >= luck.BLOCKS * luck.FEWEST_DAYS_A_BLOCK
        return Verdict(
            window=self._window,
            start=str(self._dates[0]),
            end=str(self._dates[-1]),
            trials=trials,
            best=best.point.run,
            sharpe=best.score.sharpe,
            hurdle=hurdle_t * math.sqrt(self._periods / self._days),
            deflated_sharpe=best.score.deflated_sharpe,
            deflated_alpha=best.score.deflated_alpha,
            overfitting=tried.overfitting() if has_choice else math.nan,
            walk_forward=self._walk_forward(tried, self._benchmark(best.point)) if has_choice else None,
        )

    def _walk_forward(self, tried: luck.Trials, benchmark: Floats) -> WalkForward:
        edges = luck.block_edges(self._days)[luck.TRAINING_BLOCKS :]
        returns, cash, choices = np.zeros(self._days), np.zeros(self._days), []
        lengths = self._lengths[: len(self._tried)]
        chosen = tried.best_so_far(lengths)
        for trial, first, stop in zip(chosen, edges[:-1], edges[1:], strict=True):
            if trial >= 0:
                own_wealth, own_cash = self._wealth_and_cash(self._tried[trial])
                returns[first:stop], cash[first:stop] = self._padded(own_wealth)[first:stop], own_cash[first:stop]
                choices.append((str(self._dates[first]), self._tried[trial].run))
        returns, cash, benchmark = returns[edges[0] :], cash[edges[0] :], benchmark[edges[0] :]
        wealth = _compounded(returns)
        until_ruin = statistics.simple_returns(wealth)
        return WalkForward(
            dates=self._dates[edges[0] :],
            wealth=wealth,
            benchmark=np.where(np.isnan(np.append(benchmark[:1], benchmark)), np.nan, _compounded(benchmark)),
            choices=choices,
            sharpe=statistics.sharpe(until_ruin - cash[: len(until_ruin)], self._periods),
            average_sharpe=tried.average_after_training(lengths) * math.sqrt(self._periods),
            benchmark_sharpe=statistics.sharpe((benchmark - cash)[~np.isnan(benchmark)], self._periods),
        )


def _compounded(returns: Floats) -> Floats:
    return np.concatenate([[1.0], np.nancumprod(1 + returns)])
