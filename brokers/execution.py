"""Sizing and filling a day's orders.

Sums run in the assets' order, with no reordering by the compiler, so a result is the same in every process.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextopen.brokers.base import ONE_CENT
from nextopen.brokers.costs import ROUNDING, OrderTerms, equity_after_costs, kernel
from nextopen.brokers.positions import INDEX_EXIT, REBALANCE, Positions, note_entry
from nextopen.market.dataset import Floats, Ints

LIQUID_SHARE = 0.10  # Of usual volume. Up to this size of order, 10 bps is a fair guess.

Orders = NDArray[Any]
ORDER = np.dtype(
    [
        ("goal", np.float64),  # The shares to end up with, if there is cash enough.
        ("held", np.float64),
        ("price", np.float64),
        ("sizing_price", np.float64),  # The price at which the order is compared with `min_trade`.
        ("limit", np.float64),  # The most shares to trade today; NaN for no limit.
        ("quantity", np.float64),  # The shares to trade, which `plan` works out.
    ]
)


class Funds(NamedTuple):
    """What an account has to trade with at the open."""

    cash: float
    receivable: float
    invested: float  # The sum of the target's weights.
    sized_equity: float  # The equity on which the orders were fixed in shares at the close; NaN if they were not.
    epoch_day: float  # Today.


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


@kernel
def whole(shares: Any) -> Any:
    """Round toward zero, so that a short rounds as a long does. 29.999999999999996 counts as 30."""
    return np.trunc(shares * (1 + ROUNDING))


@kernel
def plan(orders: Orders, funded: float, terms: OrderTerms, dust: float) -> tuple[float, float]:
    """Write each order's quantity, with long goals times `funded`. Returns the cash spent, and its slope."""
    fee, slippage = terms[0].fee, terms[0].slippage
    spent = slope = 0.0
    for order in orders:
        goal = order.goal * funded if order.goal > 0 else order.goal
        if terms[0].whole_shares:
            goal = whole(goal)
        quantity = goal - order.held
        if abs(quantity) > order.limit:
            quantity = np.copysign(order.limit, quantity)
        if abs(quantity) * order.sizing_price < max(terms[0].min_trade, dust) and goal != 0:
            quantity = 0.0
        side = np.copysign(1.0, quantity)
        cash_per_share = order.price * (1 + side * slippage) * (1 + side * fee)
        order.quantity = quantity
        spent += quantity * cash_per_share
        slope += max(order.goal, 0.0) * cash_per_share
    return spent, slope


@kernel
def plan_within(budget: float, orders: Orders, terms: OrderTerms, dust: float) -> float:
    """Plan with the largest common factor on long goals that spends no more than the budget. Returns the factor."""
    low, high, funded = 0.0, 1.0, 1.0
    for attempt in range(48):
        spent, slope = plan(orders, funded, terms, dust)
        excess = spent - budget
        if slope == 0 or abs(excess) <= dust or (excess < 0 and funded == 1) or (excess > 0 and funded == 0):
            return funded
        low, high = (low, funded) if excess > 0 else (funded, high)
        if high - low < 1e-9:
            break
        # Newton's step is exact for fractional shares. Rounding and limits make plateaus, which need halving.
        funded = max(funded - excess / slope, 0.0)
        if attempt >= 6 or not low <= funded < high:
            funded = (low + high) / 2
    plan(orders, low, terms, dust)
    return low


@kernel
def trade(
    positions: Positions, opens: Floats, usual_volume: Floats, funds: Funds, terms: OrderTerms, fills: Floats
) -> Trading:
    """Fill what can be filled at the open, and write a row of `fills` for each. Other orders stay open."""
    size_now, size = np.isnan(funds.sized_equity), len(opens)
    orders: Orders = np.empty(size, ORDER)
    ordered = np.empty(size, np.int64)  # The position that each order is for.
    weights, held = np.empty(size), np.empty(size)
    value, count, waiting = funds.cash + funds.receivable, 0, 0
    for i, position in enumerate(positions):
        last_close = position.price
        if not np.isnan(opens[i]):
            position.price = opens[i]
        value += position.shares * position.price
        if np.isnan(position.target_weight) or (position.target_weight == 0 and position.shares == 0):
            position.target_weight = np.nan
        elif np.isnan(opens[i]):
            waiting += 1
        else:
            ordered[count], weights[count], held[count] = i, position.target_weight, position.shares * position.price
            orders[count].sizing_price = position.price if size_now else last_close
            count += 1
    if value < ONE_CENT:
        return Trading(0, 0, value, funds.cash, 0.0, 0.0, 0.0, 1.0)

    orders = orders[:count]
    equity = equity_after_costs(weights[:count], held[:count], value, terms) if size_now else funds.sized_equity
    for k, order in enumerate(orders):
        position, limit = positions[ordered[k]], terms[0].volume_cap * usual_volume[ordered[k]]
        order.goal = weights[k] * equity / position.price if size_now else position.target_shares
        order.held, order.price = position.shares, position.price
        order.limit = whole(limit) if terms[0].whole_shares else limit
    least_cash = min(0.0, (1 - funds.invested) * equity)
    funded = plan_within(funds.cash - least_cash, orders, terms, ROUNDING * value)

    filled, spent, fees, traded, over_volume = 0, 0.0, 0.0, 0.0, 0.0
    for k, order in enumerate(orders):
        position, quantity = positions[ordered[k]], order.quantity
        if abs(quantity) >= order.limit:
            waiting += 1
        else:
            position.target_weight = np.nan
        if quantity == 0:
            continue
        price = order.price * (1 + np.copysign(terms[0].slippage, quantity))
        fee = terms[0].fee * abs(quantity * price)
        row = fills[filled]
        row[0], row[1], row[2], row[3], row[4] = position.asset, quantity, price, fee, position.reason
        row[5] = weights[k]
        filled += 1
        note_entry(position, quantity, price, 0.0, price, funds.epoch_day)
        position.shares += quantity
        position.net_cash -= quantity * price + fee
        spent += quantity * price + fee
        fees += fee
        traded += abs(quantity) * order.price
        if abs(quantity) > LIQUID_SHARE * usual_volume[ordered[k]]:
            over_volume += abs(quantity) * order.price
    return Trading(filled, waiting, value, funds.cash - spent, fees, traded, over_volume, funded)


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
