"""The broker's arithmetic for a batch of long-only maps that are traded in full every day.

What is held then follows from yesterday's scores, so this kernel keeps no holdings, and is the quickest. Its speed is
set by how many rows of scores it loads.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nextopen.agents.learned.scoring.cells import TINY, CellTotals, scale_under_cap
from nextopen.agents.learned.scoring.data import TrainingData
from nextopen.agents.learned.scoring.vectors import abs_difference, load_row, maximum, minimum, store_row
from nextopen.support.compiled import kernel


class SortedPositions(NamedTuple):
    """Each day's positions: first those that stayed in their cell, which is most of them, then those that moved."""

    bounds: np.ndarray
    first_moved: np.ndarray
    held: np.ndarray
    wanted: np.ndarray
    held_return: np.ndarray


def sort_positions(data: TrainingData, held: np.ndarray, wanted: np.ndarray) -> SortedPositions:
    """`held` and `wanted` are each position's row of scores, on the evening before and on the evening."""
    day, used = np.repeat(np.arange(data.days, dtype=np.int32), data.position_counts), np.flatnonzero(held | wanted)
    groups = (2 * day + (held != wanted))[used]
    order = used[np.argsort(groups, kind="stable")]
    starts = np.r_[0, np.cumsum(np.bincount(groups, minlength=2 * data.days))].astype(np.uint64)
    return SortedPositions(starts[::2].copy(), starts[1::2].copy(), held[order], wanted[order], data.held_return[order])


@kernel(nogil=True)
def daily_returns(
    scores: np.ndarray,
    cells: CellTotals,
    positions: SortedPositions,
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
            total += score * cells.candidates[c]
            gain += _capped(score, old_limit, cap) * cells.held_return[c]
        growth = 1 + gain * old_scale  # from the previous open to this one
        scale, limit = 1 / maximum(total, TINY), zero
        if cap is not None:
            scale = scale_under_cap(scores, cells.row[begin:end], cells.candidates[begin:end], 1.0, 1.0, scale, cap)
            limit = cap / scale

        # Trades are summed in units of yesterday's scores, which saves two products for each asset.
        to_old_units, traded, first_moved = scale * growth / old_scale, zero, positions.bounds[day]
        if cap is None:  # Without a cap, an asset that stays in its cell keeps its score.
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
