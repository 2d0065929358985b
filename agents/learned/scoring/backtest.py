"""The daily returns, after costs and with the broker's timing, of many maps in one pass over history."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nextopen.agents.learned.fit_format import Exposure
from nextopen.agents.learned.grid import LOG_RANGE, standardised
from nextopen.agents.learned.scoring import daily_kernel, holdings_kernel
from nextopen.agents.learned.scoring.cells import totals_by_cell
from nextopen.agents.learned.scoring.data import TrainingData
from nextopen.agents.learned.scoring.vectors import BATCH_SIZE, aligned_table
from nextopen.market.dataset import Dates, Floats, Ints

POWER_CELLS = 16_384


@dataclass(frozen=True, kw_only=True)
class Trading:
    """How a map will be traded: the run's costs, and the agent's rules. A fit has fields of the same names."""

    cost: float
    borrow_fee: float = 0.0
    max_weight: float | None = None
    rebalance: str | int = "daily"
    speed: float = 1.0
    exposure: Exposure | None = None  # None for a long-only map


class Backtest:
    """Trades maps on the training data. `cells` has each candidate's cell, or -1 to give it no weight."""

    def __init__(self, data: TrainingData, cells: Ints, trading: Trading) -> None:
        rows = np.append(cells + 1, 0).astype(np.uint16)  # Row 0 of the scores holds zeros, for "no candidate".
        held, wanted = rows[data.held], rows[data.wanted]
        self._trading, self._days, self._cells = trading, data.days, totals_by_cell(data, held, wanted)
        speeds = _daily_speeds(data, trading)
        self._is_daily = trading.exposure is None and (speeds == 1).all()
        if self._is_daily:
            self._daily_positions = daily_kernel.sort_positions(data, held, wanted)
            return
        seats = np.cumsum(np.bincount(data.asset) > 0, dtype=np.uint32) - 1  # The assets are numbered without gaps.
        self._positions = holdings_kernel.Positions(
            bounds=data.position_bounds.astype(np.uint64),
            seat=seats[data.asset],
            row=wanted,
            stays=data.stays.astype(np.float32),
            overnight=data.overnight,
            intraday=data.intraday,
            speed=speeds,
            borrow_fee=trading.borrow_fee * data.calendar_days / 365,
        )
        longs, shorts = trading.exposure.sides if trading.exposure else (1.0, 0.0)
        cap = trading.max_weight or np.inf
        self._terms = holdings_kernel.Terms(trading.cost, cap, longs=longs, shorts=shorts, seats=int(seats[-1]) + 1)

    def batches(self, log_maps: Floats, at_closes: bool = True) -> Iterator[np.ndarray]:
        """Daily returns with a column for each map, a batch of maps at a time.

        `log_maps` has a row for each map and a column for each cell. Without `at_closes` the returns may run from open
        to open, which is quicker and ends at the same wealth.
        """
        scores = aligned_table(log_maps.shape[1] + 1)
        for begin in range(0, len(log_maps), BATCH_SIZE):
            batch = log_maps[begin : begin + BATCH_SIZE]
            used = scores[1:, : len(batch)]
            if self._trading.exposure:
                used[:] = standardised(batch).T
            else:
                np.maximum(batch.T - batch.max(axis=1), -LOG_RANGE, out=used)
                np.exp(used, out=used)
            returns = np.empty((self._days, BATCH_SIZE), np.float32)
            if self._is_daily:
                cost, cap = self._trading.cost, self._trading.max_weight
                daily_kernel.daily_returns(scores, self._cells, self._daily_positions, cost, cap, at_closes, returns)
            else:
                holdings_kernel.daily_returns(scores, self._cells, self._positions, self._terms, returns)
            yield returns[:, : len(batch)]

    def returns(self, log_map: Floats) -> Floats:
        return next(self.batches(log_map[None]))[:, 0].astype(float)


class PowerBacktest:
    """Trades the maps μ^p, by treating them as maps on cells so fine that the rounding of log μ does not show.

    A cell measures the distance from the day's smallest asset (for p < 0) or largest, which gets the most weight.
    """

    def __init__(self, data: TrainingData, log_market_weight: Floats, trading: Trading) -> None:
        self._data, self._log_mu, self._trading = data, log_market_weight, trading
        self._sides: dict[bool, tuple[Backtest, Floats]] = {}

    def batches(self, exponents: Floats, at_closes: bool = True) -> Iterator[np.ndarray]:
        """As `Backtest.batches`, for exponents in rising order."""
        for negative in (True, False):
            side = exponents[(exponents < 0) == negative]
            for begin in range(0, len(side), BATCH_SIZE):
                backtest, distances = self._side(negative)
                yield from backtest.batches(np.outer(distances, -abs(side[begin : begin + BATCH_SIZE])).T, at_closes)

    def returns(self, p: float) -> Floats:
        return next(self.batches(np.array([p])))[:, 0].astype(float)

    def _side(self, negative: bool) -> tuple[Backtest, Floats]:
        if negative not in self._sides:
            extreme = self._data.over_each_evening(np.fmin if negative else np.fmax, self._log_mu)
            root = np.sqrt(abs(self._log_mu - extreme))  # The root makes the cells finest where the weight is.
            step = np.nanmax(root, initial=1.0) / (POWER_CELLS - 1)
            cells = np.nan_to_num(np.rint(root / step), nan=-1).astype(np.int32)
            self._sides[negative] = Backtest(self._data, cells, self._trading), (step * np.arange(POWER_CELLS)) ** 2
        return self._sides[negative]


def _daily_speeds(data: TrainingData, trading: Trading) -> Floats:
    """The share of the way to the target that each evening's order goes. Each span starts as a new account does."""
    speeds = np.ones(data.days)
    for span in data.spans():
        periods = _periods(data.evenings[span], trading.rebalance)
        speeds[span][1:] = np.where(periods[1:] != periods[:-1], trading.speed, 0.0)
    return speeds


def _periods(evenings: Dates, rebalance: str | int) -> Ints:
    """A number for each evening, which changes on those on which the rule `rebalance` trades."""
    if rebalance == "monthly":
        return evenings.astype("datetime64[M]").astype(int)
    if rebalance == "weekly":
        return (evenings - np.datetime64("1970-01-05")).astype(int) // 7  # That day was a Monday.
    return np.arange(len(evenings)) // (rebalance if isinstance(rebalance, int) else 1)
