"""The broker's arithmetic, for BATCH_SIZE maps at once. Its speed is set by how many rows of scores it loads.

A *score* is f(x), the value of a map in one cell. Scores have a row for each cell and a column for each map.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nextopen.agents.learned.scoring.vectors import (
    abs_difference,
    any_greater,
    is_less,
    load_row,
    maximum,
    minimum,
    store_row,
)
from nextopen.support.compiled import kernel

TINY = 1e-28  # This is less than any score, and stands in for their sum on a day with nothing to hold.


class CellTotals(NamedTuple):
    """Totals for each morning's occupied cells. Assets in a cell share a weight, so most sums need only these."""

    bounds: np.ndarray
    row: np.ndarray
    wanted: np.ndarray  # how many assets
    held_return: np.ndarray  # summed over the assets that were held in it
    intraday: np.ndarray  # summed over those that are wanted


class Positions(NamedTuple):
    """Each morning's assets: first those that stayed in their cell, which is most of them, then those that moved."""

    bounds: np.ndarray
    first_moved: np.ndarray
    held: np.ndarray
    wanted: np.ndarray
    held_return: np.ndarray


def arrange(
    bounds: np.ndarray, held: np.ndarray, wanted: np.ndarray, held_return: np.ndarray, intraday: np.ndarray
) -> tuple[CellTotals, Positions]:
    """Sort and sum the training data's positions. `held` and `wanted` are rows of the table of scores."""
    day = np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))
    moved = held != wanted
    order = np.argsort(2 * day + moved, kind="stable")
    first_moved = bounds[1:] - np.bincount(day[moved], minlength=len(bounds) - 1)
    positions = Positions(
        bounds.astype(np.uint64), first_moved.astype(np.uint64), held[order], wanted[order], held_return[order]
    )

    room = len(held) + np.count_nonzero(moved)  # This is an upper bound. Unused pages take no memory.
    cells = CellTotals(np.zeros(len(bounds), np.uint64), np.zeros(room, np.uint16), *np.zeros((3, room), np.float32))
    _sum_by_cell(bounds=bounds, held=held, wanted=wanted, held_return=held_return, intraday=intraday, cells=cells)
    return cells, positions


@kernel()
def _sum_by_cell(
    bounds: np.ndarray,
    held: np.ndarray,
    wanted: np.ndarray,
    held_return: np.ndarray,
    intraday: np.ndarray,
    cells: CellTotals,
) -> None:
    place, used = np.full(2**16, -1), 0  # For each row of scores, its latest place in `cells`.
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


@kernel(nogil=True)
def daily_returns(
    scores: np.ndarray,
    cells: CellTotals,
    positions: Positions,
    cost: float,
    cap: float | None,
    at_closes: bool,
    returns: np.ndarray,
) -> None:
    """Fill in `returns`. A weight is `min(score, limit) * scale`; most variables hold a number for each map."""
    zero = load_row(scores, 0)
    old_scale, old_limit, old_intraday = zero + 1, zero, zero
    for day in range(len(returns)):
        begin, end = cells.bounds[day], cells.bounds[day + 1]
        total, gain = zero, zero
        for c in range(begin, end):
            score = load_row(scores, cells.row[c])
            total += score * cells.wanted[c]
            gain += _capped(score, old_limit, cap) * cells.held_return[c]
        growth = 1 + gain * old_scale  # from the previous open to this one
        scale, limit = 1 / maximum(total, TINY), zero
        if cap is not None:
            scale = _scale_under_cap(scores, cells.row[begin:end], cells.wanted[begin:end], scale, cap)
            limit = cap / scale

        # Positions are summed in units of yesterday's scores, which saves two products for each asset.
        to_old_units, traded, first_moved = scale * growth / old_scale, zero, positions.bounds[day]
        if cap is None:  # then an asset that stays in its cell keeps its score
            change, first_moved = to_old_units - 1, positions.first_moved[day]
            for i in range(positions.bounds[day], first_moved):
                traded += load_row(scores, positions.held[i]) * abs_difference(change, positions.held_return[i])
        for i in range(first_moved, positions.bounds[day + 1]):
            score = _capped(load_row(scores, positions.wanted[i]), limit, cap)
            old_score = _capped(load_row(scores, positions.held[i]), old_limit, cap)
            traded += abs_difference(score * to_old_units - old_score, old_score * positions.held_return[i])

        gain = zero
        if at_closes or day == len(returns) - 1:
            for c in range(begin, end):
                gain += _capped(load_row(scores, cells.row[c]), limit, cap) * cells.intraday[c]

        # The broker solves E = V - c sum|w E - h|. With V for E on the right, that is off by at most c^2 x turnover.
        at_open = (growth - cost * traded * old_scale) / maximum(1 + old_intraday, TINY)
        old_scale, old_limit, old_intraday = scale, limit, gain * scale
        store_row(returns, day, maximum(at_open * (1 + old_intraday), 0) - 1)


@kernel()
def _capped(score: Any, limit: Any, cap: float | None) -> Any:
    return score if cap is None else minimum(score, limit)


@kernel()
def _scale_under_cap(scores: np.ndarray, rows: np.ndarray, counts: np.ndarray, scale: Any, cap: float) -> Any:
    """Share what the cap cuts off among the other assets, in proportion, until no more of them reach it."""
    zero = load_row(scores, 0)
    capped = zero
    while True:
        limit, count, rest = cap / scale, zero, zero
        for c in range(len(rows)):
            score = load_row(scores, rows[c])
            over = is_less(limit, score) * counts[c]
            count += over
            rest += score * (counts[c] - over)
        if not any_greater(count, capped):
            return scale
        capped, scale = maximum(capped, count), maximum(scale, (1 - cap * count) / maximum(rest, TINY))


@kernel(nogil=True)
def compound(returns: np.ndarray, wealth: np.ndarray) -> None:
    """Multiply `wealth` by each day's growth, in double precision. numpy would first make a slow copy."""
    for day in range(returns.shape[0]):
        for column in range(returns.shape[1]):
            wealth[column] *= np.float64(returns[day, column]) + 1
