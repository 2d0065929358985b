"""The daily returns, after costs and with the broker's timing, of many maps in one pass over history."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import njit

from nextopen.agents.learned.grid import LOG_RANGE
from nextopen.agents.learned.history import History
from nextopen.agents.learned.lanes import WIDTH, any_above, below, distance, least, load, most, store
from nextopen.market.dataset import Floats, Ints

POWER_CELLS = 16_384
TINY = 1e-28  # below any score; stands in for their sum on a day with nothing to hold


class Backtest:
    """Maps that give each choice of a history the score of its cell; none for cell -1."""

    def __init__(self, history: History, cells: Ints, cost: float, max_weight: float | None) -> None:
        rows = np.append(cells + 1, 0).astype(np.uint16)  # row 0 of the scores is for "no choice", and holds zeros
        self._bounds = history.trade_bounds.astype(np.uint64)
        self._trades = rows[history.held], rows[history.wanted], history.held_return, history.intraday
        self._cost, self._max_weight, self._days = cost, max_weight, history.days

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
            _trade(scores, self._bounds, *self._trades, self._cost, self._max_weight, at_closes, returns)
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


@njit(cache=True, nogil=True)
def _trade(
    scores: np.ndarray,
    bounds: np.ndarray,
    held: np.ndarray,
    wanted: np.ndarray,
    held_return: np.ndarray,
    intraday: np.ndarray,
    cost: float,
    cap: float | None,
    at_closes: bool,
    returns: np.ndarray,
) -> None:
    """A weight is `min(score, limit) * scale`. Every variable below holds a number for each of WIDTH maps."""
    zero = load(scores, 0)
    old_scale, old_limit, old_intraday = zero + 1, zero, zero
    for day in range(len(returns)):
        begin, end = bounds[day], bounds[day + 1]
        total, gain = zero, zero
        for i in range(begin, end):
            total += load(scores, wanted[i])
            gain += _score(scores, held[i], old_limit, cap) * held_return[i]
        growth = 1 + gain * old_scale  # from the previous open to this one
        scale, limit = 1 / most(total, TINY), zero
        if cap is not None:
            scale = _scale_under_cap(scores, wanted[begin:end], scale, cap)
            limit = cap / scale

        # Trades are summed in units of yesterday's scores, which saves two products for each asset.
        to_old_units, traded = scale * growth / old_scale, zero
        for i in range(begin, end):
            score, old_score = _score(scores, wanted[i], limit, cap), _score(scores, held[i], old_limit, cap)
            traded += distance(score * to_old_units - old_score, old_score * held_return[i])

        gain = zero
        if at_closes or day == len(returns) - 1:
            for i in range(begin, end):
                gain += _score(scores, wanted[i], limit, cap) * intraday[i]

        # The broker solves E = V - c sum|w E - h|. With V for E on the right, that is off by at most c^2 x turnover.
        at_open = (growth - cost * traded * old_scale) / most(1 + old_intraday, TINY)
        old_scale, old_limit, old_intraday = scale, limit, gain * scale
        store(returns, day, most(at_open * (1 + old_intraday), 0) - 1)


@njit
def _score(scores: np.ndarray, row: int, limit: Any, cap: float | None) -> Any:
    return load(scores, row) if cap is None else least(load(scores, row), limit)


@njit
def _scale_under_cap(scores: np.ndarray, wanted: np.ndarray, scale: Any, cap: float) -> Any:
    """Share what the cap cuts off among the other assets, in proportion, until no more of them reach it."""
    zero = load(scores, 0)
    capped = zero
    while True:
        limit, count, rest = cap / scale, zero, zero
        for row in wanted:
            score = load(scores, row)
            over = below(limit, score)
            count += over
            rest += score - over * score
        if not any_above(count, capped):
            return scale
        capped, scale = most(capped, count), most(scale, (1 - cap * count) / most(rest, TINY))
