"""The daily returns, after costs and with the broker's timing, of many maps in one pass over history."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nextopen.agents.learned.grid import LOG_RANGE
from nextopen.agents.learned.scoring.data import TrainingData
from nextopen.agents.learned.scoring.kernel import arrange, daily_returns
from nextopen.agents.learned.scoring.vectors import BATCH_SIZE
from nextopen.market.dataset import Floats, Ints

POWER_CELLS = 16_384


class Backtest:
    """Trades maps on the training data. `cells` has each candidate's cell, or -1 to give it no weight."""

    def __init__(self, data: TrainingData, cells: Ints, cost: float, max_weight: float | None) -> None:
        rows = np.append(cells + 1, 0).astype(np.uint16)  # Row 0 of the scores holds zeros, for "no candidate".
        self._cost, self._max_weight, self._days = cost, max_weight, data.days
        self._cells, self._positions = arrange(
            bounds=data.position_bounds,
            held=rows[data.held],
            wanted=rows[data.wanted],
            held_return=data.held_return,
            intraday=data.intraday,
        )

    def batches(self, log_maps: Floats, at_closes: bool = True) -> Iterator[np.ndarray]:
        """Daily returns with a column for each map, a batch of maps at a time.

        `log_maps` has a row for each map and a column for each cell.
        Without `at_closes` the returns run from open to open, which is quicker and ends at the same wealth.
        """
        scores = _aligned_table(log_maps.shape[1] + 1)
        for begin in range(0, len(log_maps), BATCH_SIZE):
            batch = log_maps[begin : begin + BATCH_SIZE].T
            used = scores[1:, : batch.shape[1]]
            np.maximum(batch - batch.max(axis=0), -LOG_RANGE, out=used)
            np.exp(used, out=used)
            returns = np.empty((self._days, BATCH_SIZE), np.float32)
            daily_returns(
                scores,
                self._cells,
                self._positions,
                cost=self._cost,
                cap=self._max_weight,
                at_closes=at_closes,
                returns=returns,
            )
            yield returns[:, : batch.shape[1]]

    def returns(self, log_map: Floats) -> Floats:
        return next(self.batches(log_map[None]))[:, 0].astype(float)


class PowerBacktest:
    """Trades the maps μ^p, by treating them as maps on cells so fine that the rounding of log μ does not show.

    A cell measures the distance from the day's smallest asset (for p < 0) or largest, which gets the most weight.
    """

    def __init__(self, data: TrainingData, log_market_weight: Floats, cost: float, max_weight: float | None) -> None:
        self._data, self._log_mu, self._terms = data, log_market_weight, (cost, max_weight)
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
            root = np.sqrt(abs(self._log_mu - extreme))  # so that cells are finest where the weight is
            step = np.nanmax(root, initial=1.0) / (POWER_CELLS - 1)
            cells = np.nan_to_num(np.rint(root / step), nan=-1).astype(np.int32)
            self._sides[negative] = Backtest(self._data, cells, *self._terms), (step * np.arange(POWER_CELLS)) ** 2
        return self._sides[negative]


def _aligned_table(rows: int) -> np.ndarray:
    """Zeros that begin on a cache line: a row that straddles lines takes twice as long to load."""
    spare = np.zeros(rows * BATCH_SIZE + 16, np.float32)
    begin = -spare.ctypes.data % 64 // 4
    return spare[begin : begin + rows * BATCH_SIZE].reshape(rows, BATCH_SIZE)
