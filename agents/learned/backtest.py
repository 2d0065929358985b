"""The daily returns, after costs and with the broker's timing, of many maps in one pass over history."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nextopen.agents.learned.grid import LOG_RANGE
from nextopen.agents.learned.history import History
from nextopen.agents.learned.kernel import arrange, trade
from nextopen.agents.learned.lanes import WIDTH
from nextopen.market.dataset import Floats, Ints

POWER_CELLS = 16_384


class Backtest:
    """Maps that give each choice of a history the score of its cell; none for cell -1."""

    def __init__(self, history: History, cells: Ints, cost: float, max_weight: float | None) -> None:
        rows = np.append(cells + 1, 0).astype(np.uint16)  # row 0 of the scores is for "no choice", and holds zeros
        self._cost, self._max_weight, self._days = cost, max_weight, history.days
        self._cells, self._trades = arrange(
            history.trade_bounds, rows[history.held], rows[history.wanted], history.held_return, history.intraday
        )

    def batches(self, log_maps: Floats, at_closes: bool = True) -> Iterator[np.ndarray]:
        """Days by maps, a few maps at a time. `log_maps` has a row for each map and a column for each cell.

        Without `at_closes` the returns run from open to open, which is quicker and ends at the same wealth.
        """
        scores = _aligned_table(log_maps.shape[1] + 1)
        for begin in range(0, len(log_maps), WIDTH):
            batch = log_maps[begin : begin + WIDTH].T
            used = scores[1:, : batch.shape[1]]
            np.maximum(batch - batch.max(axis=0), -LOG_RANGE, out=used)
            np.exp(used, out=used)
            returns = np.empty((self._days, WIDTH), np.float32)
            trade(scores, self._cells, self._trades, self._cost, self._max_weight, at_closes, returns)
            yield returns[:, : batch.shape[1]]

    def returns(self, log_map: Floats) -> Floats:
        return next(self.batches(log_map[None]))[:, 0].astype(float)


class PowerBacktest:
    """The maps μ^p, as maps on cells so fine that the rounding of log μ does not show.

    A cell measures the distance from the day's smallest asset (for p < 0) or largest, which gets the most weight.
    """

    def __init__(self, history: History, log_market_weight: Floats, cost: float, max_weight: float | None) -> None:
        self._history, self._log_mu, self._terms = history, log_market_weight, (cost, max_weight)
        self._sides: dict[bool, tuple[Backtest, Floats]] = {}

    def batches(self, exponents: Floats, at_closes: bool = True) -> Iterator[np.ndarray]:
        """As `Backtest.batches`, for exponents in rising order."""
        for negative in (True, False):
            side = exponents[(exponents < 0) == negative]
            for begin in range(0, len(side), WIDTH):
                backtest, distances = self._side(negative)
                yield from backtest.batches(np.outer(distances, -abs(side[begin : begin + WIDTH])).T, at_closes)

    def returns(self, p: float) -> Floats:
        return next(self.batches(np.array([p])))[:, 0].astype(float)

    def _side(self, negative: bool) -> tuple[Backtest, Floats]:
        if negative not in self._sides:
            extreme = self._history.each_evening(np.fmin if negative else np.fmax, self._log_mu)
            root = np.sqrt(abs(self._log_mu - extreme))  # so that cells are finest where the weight is
            step = np.nanmax(root, initial=1.0) / (POWER_CELLS - 1)
            cells = np.nan_to_num(np.rint(root / step), nan=-1).astype(np.int32)
            self._sides[negative] = Backtest(self._history, cells, *self._terms), (step * np.arange(POWER_CELLS)) ** 2
        return self._sides[negative]


def _aligned_table(rows: int) -> np.ndarray:
    """Zeros that begin on a cache line: a row that straddles lines takes twice as long to load."""
    spare = np.zeros(rows * WIDTH + 16, np.float32)
    begin = -spare.ctypes.data % 64 // 4
    return spare[begin : begin + rows * WIDTH].reshape(rows, WIDTH)
