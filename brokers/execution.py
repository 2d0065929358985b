"""Placing and filling a day's orders.

Sums run in the assets' order, with no reordering by the compiler, so a result is the same in every process.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nextopen.brokers.base import ONE_CENT
from nextopen.brokers.costs import ROUNDING, PackedTerms, impact_of, price_and_fee, unpack
from nextopen.brokers.positions import INDEX_EXIT, REBALANCE, WITHDRAWAL, Positions, note_entry
from nextopen.brokers.sizing import Orders, empty_orders, plan_within, set_goals, whole
from nextopen.market.dataset import Floats, Ints
from nextopen.support import compiled

LIQUID_SHARE = 0.10  # Of usual volume. Up to this size of order, 10 bps is a fair guess.

kernel = compiled.kernel(nogil=True, error_model="numpy")


class Funds(NamedTuple):
    """What an account has to trade with at the open."""

    cash: float
    receivable: float
    invested: float  # The sum of the target's weights.
    sized_equity: float  # The equity on which the orders were fixed in shares at the close; NaN if they were not.
    epoch_day: float  # Today.
    withdrawal: float  # To be paid out of `cash` after the trading.


class Trading(NamedTuple):
    """What happened at one open."""

    filled: int
    waiting: int  # The number of orders that are left for another day.
    equity_before: float
    cash: float
    fees: float
    traded: float
    over_volume: float
    funded: float  # The factor by which long targets were shrunk.
    impact: float  # In money.
    unmeasured: int  # The number of fills that paid no impact, for want of volumes or returns.
    dropped: int  # The number of sales that were not made, as there was no cash for their fees.


@kernel
def exposure(weights: Floats) -> tuple[float, float]:
    """Net and gross; NaN if any weight is."""
    net = gross = 0.0
    for weight in weights:
        net += weight
        gross += abs(weight)
    return net, gross


@kernel
def place(positions: Positions, universe: Ints, weights: Floats, equity: float) -> float:
    """Replace every order. `universe` indexes `positions`, and everything outside it is sold.

    Returns the sum of the weights, in which a holding that is left alone counts at its present weight.
    """
    for position in positions:
        position.target_weight, position.target_shares, position.reason = 0.0, 0.0, INDEX_EXIT
    invested = 0.0
    for k, i in enumerate(universe):
        position = positions[i]
        position.target_weight, position.reason = weights[k], REBALANCE
        invested += position.shares * position.price / equity if np.isnan(weights[k]) else weights[k]
    return invested


@compiled.part
def least_cash(invested: float, equity: float) -> float:
    """An account borrows no more than its target asks for."""
    return min(0.0, (1 - invested) * equity)


@compiled.part
def _orders_for(positions: Positions, places: Ints, illiquidity: Floats | None) -> Orders:
    """The orders of the positions at these places, at their latest prices and with no limit."""
    orders = empty_orders(len(places))
    for k, place in enumerate(places):
        position = positions[place]
        orders.weight[k], orders.held[k], orders.limit[k] = position.target_weight, position.shares, np.nan
        orders.goal[k] = position.shares if np.isnan(position.target_weight) else position.target_shares
        orders.price[k] = orders.sizing_price[k] = position.price
        if illiquidity is not None:
            orders.illiquidity[k] = 0.0 if np.isnan(illiquidity[place]) else illiquidity[place]
    return orders


@kernel
def fix_shares(
    positions: Positions, places: Ints, illiquidity: Floats | None, equity: float, packed: PackedTerms
) -> float:
    """Turn the orders at these places into shares, at the close. Returns the equity that they were sized on."""
    orders, terms = _orders_for(positions, places, illiquidity), unpack(packed)
    sized_equity = set_goals(orders, illiquidity, equity, terms)
    for k, place in enumerate(places):
        positions[place].target_shares = whole(orders.goal[k]) if terms.whole_shares else orders.goal[k]
    return sized_equity


@kernel
def trade(
    positions: Positions,
    opens: Floats,
    usual_volume: Floats,
    illiquidity: Floats | None,
    given: tuple[float, ...],
    packed: PackedTerms,
    fills: Floats,
) -> tuple[float, ...]:
    """Fill what can be filled at the open, and write a row of `fills` for each. Other orders stay open.

    `illiquidity` is None if no cost depends on an order's size. `given` is `Funds` and the result is `Trading`, both
    as plain tuples, which numba passes far more quickly. To pay for a withdrawal, each holding without an order gets
    one to stay as it is. If the cash falls short, those shrink with all the other goals.
    """
    terms, funds = unpack(packed), Funds(*given)
    size_now, withdrawing = np.isnan(funds.sized_equity), funds.withdrawal > 0
    places, last_closes = np.empty(len(opens), np.int64), np.empty(len(opens))
    value, count, waiting = funds.cash + funds.receivable, 0, 0
    for i, position in enumerate(positions):
        if position.target_weight == 0 and position.shares == 0:
            position.target_weight = np.nan
        has_order = not np.isnan(position.target_weight)
        if np.isnan(opens[i]):
            waiting += has_order
        else:
            places[count], last_closes[count], position.price = i, position.price, opens[i]
            count += has_order or (withdrawing and position.shares != 0)
        value += position.shares * position.price
    if value < ONE_CENT:
        return 0, 0, value, funds.cash, 0.0, 0.0, 0.0, 1.0, 0.0, 0, 0

    orders = _orders_for(positions, places[:count], illiquidity)
    for k in range(count if terms.volume_cap > 0 else 0):
        limit = terms.volume_cap * usual_volume[places[k]]
        orders.limit[k] = whole(limit) if terms.whole_shares else limit
    for k in range(0 if size_now else count):
        orders.sizing_price[k] = last_closes[k]
    left = max(value - funds.withdrawal, 0.0)
    equity = set_goals(orders, illiquidity, left, terms) if size_now else funds.sized_equity
    for k in range(0 if left else count):
        orders.goal[k] = 0.0
    budget = funds.cash - funds.withdrawal - least_cash(funds.invested, left if withdrawing else equity)
    funded, dropped = plan_within(budget, orders, illiquidity, withdrawing, terms, ROUNDING * value)

    filled, unmeasured, spent, fees, traded, over_volume, impact_paid = 0, 0, 0.0, 0.0, 0.0, 0.0, 0.0
    for k in range(count):
        position, quantity, weight, impact = positions[places[k]], orders.quantity[k], orders.weight[k], 0.0
        if abs(quantity) >= orders.limit[k] and not np.isnan(weight):
            waiting += 1
        else:
            position.target_weight = np.nan
        if quantity == 0:
            continue
        worth = abs(quantity) * position.price
        if illiquidity is not None:
            impact = impact_of(quantity, orders.illiquidity[k], terms)
            impact_paid += impact * worth
            unmeasured += np.isnan(illiquidity[places[k]])
        price, fee = price_and_fee(quantity, position.price, impact, terms)
        row, reason = fills[filled], WITHDRAWAL if np.isnan(weight) else position.reason
        row[0], row[1], row[2], row[3], row[4], row[5] = position.asset, quantity, price, fee, reason, weight
        filled += 1
        note_entry(position, quantity, price, 0.0, price, funds.epoch_day)
        position.shares += quantity
        position.net_cash -= quantity * price + fee
        spent += quantity * price + fee
        fees += fee
        traded += worth
        if abs(quantity) > LIQUID_SHARE * usual_volume[places[k]]:
            over_volume += worth
    cash = funds.cash - spent
    return filled, waiting, value, cash, fees, traded, over_volume, funded, impact_paid, unmeasured, dropped


@kernel
def mark(positions: Positions, closes: Floats) -> tuple[float, float, float]:
    """Value the holdings at the close. Returns the net value, the gross value and the largest."""
    net = gross = largest = 0.0
    for i, position in enumerate(positions):
        position.price = closes[i]
        if (closes[i] - position.best_price) * position.shares > 0:
            position.best_price = closes[i]
        value = position.shares * closes[i]
        net += value
        gross += abs(value)
        largest = max(largest, abs(value))
    return net, gross, largest
