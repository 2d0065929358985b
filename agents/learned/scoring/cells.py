"""What both kernels share: each day's totals by cell, and the cap on weights.

A *score* is the value of a map in one cell. The table of scores has a column for each map and a row for each cell,
after a row 0 of zeros for assets that are not candidates.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nextopen.agents.learned.scoring.data import TrainingData
from nextopen.agents.learned.scoring.vectors import any_greater, is_less, load_row, maximum
from nextopen.support.compiled import kernel

TINY = 1e-28  # This is less than any score, and stands in for their sum on a day with nothing to hold.


class CellTotals(NamedTuple):
    """Totals for each day's occupied cells. Assets in a cell share a weight, so most sums need only these."""

    bounds: np.ndarray
    row: np.ndarray
    candidates: np.ndarray  # how many there are in the cell
    held_return: np.ndarray  # summed over the candidates of the evening before
    intraday: np.ndarray  # summed over this evening's candidates


def totals_by_cell(data: TrainingData, held: np.ndarray, wanted: np.ndarray) -> CellTotals:
    """`held` and `wanted` are each position's row of scores, on the evening before and on the evening."""
    room = len(held) + np.count_nonzero(held != wanted)  # This is an upper bound. Unused pages take no memory.
    cells = CellTotals(np.zeros(data.days + 1, np.uint64), np.zeros(room, np.uint16), *np.zeros((3, room), np.float32))
    _sum_by_cell(data.position_bounds, held, wanted, held_return=data.held_return, intraday=data.intraday, cells=cells)
    return cells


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
                if row and place[row] < first:
                    place[row], cells.row[used] = used, row
                    used += 1
            if held[i]:
                cells.held_return[place[held[i]]] += held_return[i]
            if wanted[i]:
                cells.candidates[place[wanted[i]]] += 1
                cells.intraday[place[wanted[i]]] += intraday[i]
        cells.bounds[day + 1] = used


@kernel()
def scale_under_cap(
    table: np.ndarray, rows: np.ndarray, counts: np.ndarray, side: float, total: Any, scale: Any, cap: float
) -> Any:
    """The scale at which the weights `min(value * scale, cap)` sum to `total`, starting from the one without a cap.

    The values are the positive entries of `side * table[rows]`, and each stands for `counts` assets. What the cap cuts
    off is shared among the other assets in proportion, until no more of them reach it.
    """
    capped = zero = scale * 0
    while True:
        limit, count, rest = cap / scale, zero, zero
        for c in range(len(rows)):
            value = maximum(load_row(table, rows[c]) * side, 0)
            over = is_less(limit, value) * counts[c]
            count += over
            rest += value * (counts[c] - over)
        if not any_greater(count, capped):
            return scale
        capped, scale = maximum(capped, count), maximum(scale, (total - cap * count) / maximum(rest, TINY))
