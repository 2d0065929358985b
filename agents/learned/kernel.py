"""The broker's arithmetic, for WIDTH maps at once. Its speed is set by how many rows of scores it loads."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from nextopen.agents.learned.lanes import any_above, below, distance, least, load, most, store

TINY = 1e-28  # below any score; stands in for their sum on a day with nothing to hold


class Cells(NamedTuple):
    """Each morning's occupied cells. Assets in one cell have one weight, so only turnover needs them one by one."""

    bounds: np.ndarray
    row: np.ndarray
    wanted: np.ndarray  # how many assets
    held_return: np.ndarray  # summed over the assets that were held in it
    intraday: np.ndarray  # summed over those that are wanted


class Trades(NamedTuple):
    """Each morning's assets: first those that stayed in their cell, which is most of them, then those that moved."""

    bounds: np.ndarray
    first_moved: np.ndarray
    held: np.ndarray
    wanted: np.ndarray
    held_return: np.ndarray


def arrange(
    bounds: np.ndarray, held: np.ndarray, wanted: np.ndarray, held_return: np.ndarray, intraday: np.ndarray
) -> tuple[Cells, Trades]:
    """From a history's trades, with rows of scores for its choices."""
    day = np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))
    moved = held != wanted
    order = np.argsort(2 * day + moved, kind="stable")
    first_moved = bounds[1:] - np.bincount(day[moved], minlength=len(bounds) - 1)
    trades = Trades(
        bounds.astype(np.uint64), first_moved.astype(np.uint64), held[order], wanted[order], held_return[order]
    )

    room = len(held) + np.count_nonzero(moved)  # untouched pages of it take no memory
    cells = Cells(np.zeros(len(bounds), np.uint64), np.zeros(room, np.uint16), *np.zeros((3, room), np.float32))
    _sum_by_cell(bounds, held, wanted, held_return, intraday, np.full(2**16, -1), cells)
    return cells, trades


@njit(cache=True)
def _sum_by_cell(
    bounds: np.ndarray,
    held: np.ndarray,
    wanted: np.ndarray,
    held_return: np.ndarray,
    intraday: np.ndarray,
    place: np.ndarray,
    cells: Cells,
) -> None:
    used = 0
    for day in range(len(bounds) - 1):
        first = used
        for i in range(bounds[day], bounds[day + 1]):
            for row in (held[i], wanted[i]):
                if place[row] < first:
                    place[row], cells.row[used] = used, row
                    used += 1
            cells.held_return[place[held[i]]] += held_return[i]
            cells.wanted[place[wanted[i]]] += 1
            cells.intraday[place[wanted[i]]] += intraday[i]
        cells.bounds[day + 1] = used


@njit(cache=True, nogil=True)
def trade(
    scores: np.ndarray,
    cells: Cells,
    trades: Trades,
    cost: float,
    cap: float | None,
    at_closes: bool,
    returns: np.ndarray,
) -> None:
    """Fill in `returns`. A weight is `min(score, limit) * scale`; most variables hold a number for each map."""
    zero = load(scores, 0)
    old_scale, old_limit, old_intraday = zero + 1, zero, zero
    for day in range(len(returns)):
        begin, end = cells.bounds[day], cells.bounds[day + 1]
        total, gain = zero, zero
        for c in range(begin, end):
            score = load(scores, cells.row[c])
            total += score * cells.wanted[c]
            gain += _capped(score, old_limit, cap) * cells.held_return[c]
        growth = 1 + gain * old_scale  # from the previous open to this one
        scale, limit = 1 / most(total, TINY), zero
        if cap is not None:
            scale = _scale_under_cap(scores, cells.row[begin:end], cells.wanted[begin:end], scale, cap)
            limit = cap / scale

        # Trades are summed in units of yesterday's scores, which saves two products for each asset.
        to_old_units, traded, first_moved = scale * growth / old_scale, zero, trades.bounds[day]
        if cap is None:  # then an asset that stays in its cell keeps its score
            change, first_moved = to_old_units - 1, trades.first_moved[day]
            for i in range(trades.bounds[day], first_moved):
                traded += load(scores, trades.held[i]) * distance(change, trades.held_return[i])
        for i in range(first_moved, trades.bounds[day + 1]):
            score = _capped(load(scores, trades.wanted[i]), limit, cap)
            old_score = _capped(load(scores, trades.held[i]), old_limit, cap)
            traded += distance(score * to_old_units - old_score, old_score * trades.held_return[i])

        gain = zero
        if at_closes or day == len(returns) - 1:
            for c in range(begin, end):
                gain += _capped(load(scores, cells.row[c]), limit, cap) * cells.intraday[c]

        # The broker solves E = V - c sum|w E - h|. With V for E on the right, that is off by at most c^2 x turnover.
        at_open = (growth - cost * traded * old_scale) / most(1 + old_intraday, TINY)
        old_scale, old_limit, old_intraday = scale, limit, gain * scale
        store(returns, day, most(at_open * (1 + old_intraday), 0) - 1)


@njit
def _capped(score: Any, limit: Any, cap: float | None) -> Any:
    return score if cap is None else least(score, limit)


@njit
def _scale_under_cap(scores: np.ndarray, rows: np.ndarray, counts: np.ndarray, scale: Any, cap: float) -> Any:
    """Share what the cap cuts off among the other assets, in proportion, until no more of them reach it."""
    zero = load(scores, 0)
    capped = zero
    while True:
        limit, count, rest = cap / scale, zero, zero
        for c in range(len(rows)):
            score = load(scores, rows[c])
            over = below(limit, score) * counts[c]
            count += over
            rest += score * (counts[c] - over)
        if not any_above(count, capped):
            return scale
        capped, scale = most(capped, count), most(scale, (1 - cap * count) / most(rest, TINY))


@njit(cache=True, nogil=True)
def compound(returns: np.ndarray, wealth: np.ndarray) -> None:
    """In double precision, without the widened copy that numpy would make, which took a tenth of a fit."""
    for day in range(returns.shape[0]):
        for column in range(returns.shape[1]):
            wealth[column] *= np.float64(returns[day, column]) + 1
