"""The broker's arithmetic under the trading rules, and for long-short maps, for a batch of maps at once.

What is held then depends on the path, so this kernel keeps every asset's holding. It follows `agents/rules.py` and
`agents/limits.py`, and tests compare it with real replays. Most variables hold a number for each map.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nextopen.agents.learned.scoring.cells import TINY, CellTotals, scale_under_cap
from nextopen.agents.learned.scoring.vectors import (
    abs_difference,
    aligned_table,
    any_greater,
    is_less,
    load_row,
    maximum,
    minimum,
    store_row,
)
from nextopen.support.compiled import kernel


class Positions(NamedTuple):
    """The training data's positions, and what applies on each of its days."""

    bounds: np.ndarray
    seat: np.ndarray  # the asset's row in the table of holdings
    row: np.ndarray  # its row of scores
    stays: np.ndarray  # 1, or 0 if it has left the universe
    overnight: np.ndarray
    intraday: np.ndarray
    speed: np.ndarray  # for each day, the share of the way to the target to move; 0 to hold
    borrow_fee: np.ndarray  # for each day, as a share of the value of the shorts


class Terms(NamedTuple):
    """What is the same on every day."""

    cost: float
    cap: float  # infinity for none
    longs: float  # the sum of the positive weights
    shorts: float  # the sum of the negative weights' sizes; 0 for a long-only map
    seats: int


@kernel(nogil=True)
def daily_returns(
    scores: np.ndarray, cells: CellTotals, positions: Positions, terms: Terms, returns: np.ndarray
) -> None:
    """Fill in `returns`, from close to close. An asset's weight at the last close is `holdings[seat] * unit`."""
    targets, holdings, orders = aligned_table(len(scores)), aligned_table(terms.seats), aligned_table(terms.seats)
    unit = load_row(scores, 0) + 1
    for day in range(len(returns)):
        if positions.speed[day] > 0:
            begin, end = cells.bounds[day], cells.bounds[day + 1]
            _write_targets(scores, cells.row[begin:end], cells.candidates[begin:end], terms, targets)
            _write_orders(positions, day, targets, holdings, unit, terms.cap, orders)
            growth, unit, shorts = _trade(positions, day, orders, holdings, unit, terms.cost)
        else:
            growth, shorts = _hold(positions, day, holdings, unit, terms.cost)
        growth = maximum(growth - shorts * unit * positions.borrow_fee[day], 0)
        store_row(returns, day, growth - 1)
        unit = is_less(0, growth) * unit / maximum(growth, TINY)  # A ruined account holds nothing.


@kernel()
def _write_targets(scores: np.ndarray, rows: np.ndarray, counts: np.ndarray, terms: Terms, targets: np.ndarray) -> None:
    """The weight of one asset in each of these cells. A long-short map's scores count from their mean."""
    zero = load_row(scores, 0)
    mean = zero
    if terms.shorts > 0:
        for c in range(len(rows)):
            mean += load_row(scores, rows[c]) * counts[c]
        mean = mean / max(counts.sum(), 1)
    above, below = zero, zero
    for c in range(len(rows)):
        deviation = (load_row(scores, rows[c]) - mean) * counts[c]
        above += maximum(deviation, 0)
        below += maximum(0 - deviation, 0)
    long_scale, short_scale = terms.longs / maximum(above, TINY), terms.shorts / maximum(below, TINY)
    if terms.shorts > 0:  # If all the scores are equal, one side is empty and the other is only rounding.
        has_both = is_less(0, minimum(above, below))
        long_scale, short_scale = long_scale * has_both, short_scale * has_both
    for c in range(len(rows)):
        deviation = (load_row(scores, rows[c]) - mean) * min(counts[c], 1)
        store_row(targets, rows[c], maximum(deviation, 0) * long_scale + minimum(deviation, 0) * short_scale)
    if terms.cap < np.inf:
        _limit_weight(targets, rows, counts, terms.cap)


@kernel()
def _limit_weight(table: np.ndarray, rows: np.ndarray, counts: np.ndarray, cap: float) -> None:
    """Cap the longs and the shorts in these rows. If one side has no room for its total, the other gives up as much."""
    zero = load_row(table, 0) * 0
    largest, longs, shorts, long_count, short_count = zero, zero, zero, zero, zero
    for c in range(len(rows)):
        weight = load_row(table, rows[c])
        largest = maximum(largest, abs_difference(weight, 0))
        longs += maximum(weight, 0) * counts[c]
        shorts += maximum(0 - weight, 0) * counts[c]
        long_count += is_less(0, weight) * counts[c]
        short_count += is_less(weight, 0) * counts[c]
    if not any_greater(largest, cap):
        return
    no_room = maximum(maximum(longs - cap * long_count, shorts - cap * short_count), 0)
    new_longs, new_shorts = maximum(longs - no_room, 0), maximum(shorts - no_room, 0)
    long_scale = scale_under_cap(table, rows, counts, 1.0, new_longs, new_longs / maximum(longs, TINY), cap)
    short_scale = scale_under_cap(table, rows, counts, -1.0, new_shorts, new_shorts / maximum(shorts, TINY), cap)
    for row in rows:
        weight = load_row(table, row)
        long, short = minimum(maximum(weight, 0) * long_scale, cap), maximum(minimum(weight, 0) * short_scale, -cap)
        store_row(table, row, long + short)


@kernel()
def _write_orders(
    positions: Positions, day: int, targets: np.ndarray, holdings: np.ndarray, unit: Any, cap: float, orders: np.ndarray
) -> None:
    """The weights to trade to: part of the way from what is held to the target, and 0 for an asset that has left."""
    begin, end, speed = positions.bounds[day], positions.bounds[day + 1], positions.speed[day]
    kept = unit * (1 - speed)
    for i in range(begin, end):
        order = load_row(holdings, positions.seat[i]) * kept + load_row(targets, positions.row[i]) * speed
        store_row(orders, positions.seat[i], order * positions.stays[i])
    if cap < np.inf and speed < 1:
        _limit_weight(orders, positions.seat[begin:end], positions.stays[begin:end], cap)


@kernel()
def _trade(
    positions: Positions, day: int, orders: np.ndarray, holdings: np.ndarray, unit: Any, cost: float
) -> tuple[Any, Any, Any]:
    """A day that trades to the orders. Returns the growth of equity, the holdings' new unit, and the shorts in it."""
    overnight_gain = traded = gain = shorts = unit * 0
    for i in range(positions.bounds[day], positions.bounds[day + 1]):
        overnight_gain += load_row(holdings, positions.seat[i]) * positions.overnight[i]
    at_open = 1 + overnight_gain * unit
    for i in range(positions.bounds[day], positions.bounds[day + 1]):
        seat = positions.seat[i]
        order, held = load_row(orders, seat), load_row(holdings, seat) * unit
        traded += abs_difference(order * at_open, held + held * positions.overnight[i])
        change = order * positions.intraday[i]
        store_row(holdings, seat, order + change)
        gain += change
        shorts += minimum(order + change, 0)
    # The broker solves E = V - c sum|w E - h|. With V for E on the right, that is off by at most c^2 x turnover.
    invested = maximum(at_open - cost * traded, 0)
    return invested * (1 + gain), invested, 0 - shorts


@kernel()
def _hold(positions: Positions, day: int, holdings: np.ndarray, unit: Any, cost: float) -> tuple[Any, Any]:
    """A day that only sells what has left the universe. Returns the growth of equity, and the shorts in `unit`."""
    gain = shorts = zero = unit * 0
    for i in range(positions.bounds[day], positions.bounds[day + 1]):
        held = load_row(holdings, positions.seat[i])
        at_open = held + held * positions.overnight[i]
        if positions.stays[i]:
            at_close = at_open + at_open * positions.intraday[i]
            gain += at_close - held
        else:
            at_close = zero
            gain += at_open - held - cost * abs_difference(at_open, 0)
        store_row(holdings, positions.seat[i], at_close)
        shorts += minimum(at_close, 0)
    return 1 + gain * unit, 0 - shorts
