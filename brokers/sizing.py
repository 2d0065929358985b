"""How many shares to trade, so that an account lands on its target after costs and stays within its cash.

`by_size` is None if costs are a fixed share of the value traded, and numba then leaves out the code for other costs.
Work on each order has a loop of its own, apart from the sums, so that the compiler can do several orders at once.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nextopen.brokers.base import ONE_CENT
from nextopen.brokers.costs import ROUNDING, OrderTerms, cost_of, proportional_costs
from nextopen.market.dataset import Floats
from nextopen.support.compiled import part

NEWTON_STEPS = 6  # Rounding, limits and minimum fees make plateaus and jumps, which need halving after so many.


class Orders(NamedTuple):
    """One open's orders, as columns."""

    weight: Floats  # NaN for a holding that is to stay as it is, if there is cash enough.
    goal: Floats  # The shares to end up with, if there is cash enough.
    held: Floats
    price: Floats
    sizing_price: Floats  # The price at which an order is compared with `min_trade`.
    limit: Floats  # The most shares to trade today; NaN for no limit.
    illiquidity: Floats  # 0 where it is unknown.
    # These are worked out here.
    quantity: Floats
    cost: Floats
    marginal_cost: Floats


@part
def empty_orders(count: int) -> Orders:
    rows = np.empty((10, count))
    return Orders(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7], rows[8], rows[9])


@part
def whole(shares: Any) -> Any:
    """Round toward zero, so that a short rounds as a long does. 29.999999999999996 counts as 30."""
    return np.trunc(shares * (1 + ROUNDING))


@part
def _plan(orders: Orders, on_longs: float, on_shorts: float, terms: OrderTerms, dust: float) -> None:
    """Write the quantities that lead to the goals times these factors."""
    least_value = max(terms.min_trade, dust)
    for k in range(len(orders.goal)):
        held, limit, sizing_price = orders.held[k], orders.limit[k], orders.sizing_price[k]
        goal = orders.goal[k] * (on_longs if orders.goal[k] > 0 else on_shorts)
        goal = whole(goal) if terms.whole_shares & (goal != held) else goal
        quantity = np.copysign(limit, goal - held) if abs(goal - held) > limit else goal - held
        is_too_small = (abs(quantity) * sizing_price < least_value) & (goal != 0)
        orders.quantity[k] = 0.0 if is_too_small | np.isnan(goal) else quantity


@part
def _find_costs(orders: Orders, terms: OrderTerms) -> None:
    for k in range(len(orders.goal)):
        is_made = orders.quantity[k] != 0
        cost, marginal_cost = cost_of(orders.quantity[k], orders.price[k], orders.illiquidity[k], terms)
        orders.cost[k], orders.marginal_cost[k] = cost if is_made else 0.0, marginal_cost if is_made else 0.0


@part
def set_goals(orders: Orders, by_size: object, value: float, terms: OrderTerms) -> float:
    """Make each goal its weight of the equity that is left after costs. Returns that equity."""
    if by_size is None:
        equity = _equity_after_proportional_costs(orders, value, terms)
    else:
        equity = _equity_after_any_costs(orders, value, terms)
    for k in range(len(orders.goal)):
        goal, held = orders.weight[k] * equity / orders.price[k], orders.held[k]
        orders.goal[k] = held if np.isnan(goal) else goal
    return equity


@part
def _equity_after_proportional_costs(orders: Orders, value: float, terms: OrderTerms) -> float:
    """Solve E = V - c * sum |w E - h|. It is convex and piecewise linear, so Newton's method ends exactly."""
    (buy_cost, sell_cost), equity = proportional_costs(terms), value
    for _ in range(100):
        cost, slope = 0.0, 1.0
        for k in range(len(orders.goal)):
            weight = orders.weight[k]
            if not np.isnan(weight):
                gap = weight * equity - orders.held[k] * orders.price[k]
                rate = buy_cost if gap > 0 else -sell_cost
                cost += rate * gap
                slope += rate * weight
        step = (equity + cost - value) / slope
        equity -= step
        if slope <= 0 or equity <= 0:
            return 0.0  # Trading would cost all there is.
        if abs(step) <= ROUNDING * value:
            break
    return equity


@part
def _equity_after_any_costs(orders: Orders, value: float, terms: OrderTerms) -> float:
    """Solve E = V - the cost of the fills that lead to the weights at E.

    A minimum fee can make the cost jump across the solution. The result is then the side on which the money suffices.
    """
    low, high, equity, dust = 0.0, value, value, ROUNDING * value
    for k in range(len(orders.goal)):
        orders.goal[k] = orders.weight[k] / orders.price[k]  # For an equity of 1.
    for attempt in range(64):
        _plan(orders, equity, equity, terms, dust)
        _find_costs(orders, terms)
        excess, slope = equity - value, 1.0
        for k in range(len(orders.goal)):
            excess += orders.cost[k]
            is_stuck = terms.whole_shares | np.isnan(orders.goal[k]) | (abs(orders.quantity[k]) >= orders.limit[k])
            slope += 0.0 if is_stuck else orders.marginal_cost[k] * orders.goal[k]
        if abs(excess) <= dust:
            return equity
        low, high = (low, equity) if excess > 0 else (equity, high)
        if attempt >= NEWTON_STEPS and high - low < ONE_CENT:
            break
        equity -= excess / slope
        if attempt >= NEWTON_STEPS or not low < equity < high:
            equity = (low + high) / 2
    return low


@part
def _spending(orders: Orders, by_size: object, with_shorts: bool, terms: OrderTerms) -> tuple[float, float]:
    """The cash that the quantities need, and its derivative by the factor on the goals."""
    spent = slope = idle_slope = 0.0
    if by_size is not None:
        _find_costs(orders, terms)
    for k in range(len(orders.goal)):
        quantity, price = orders.quantity[k], orders.price[k]
        shrinking = orders.goal[k] if with_shorts else max(orders.goal[k], 0.0)
        if by_size is None:
            side = np.copysign(1.0, quantity)
            cash_per_share = price * (1 + side * terms.slippage) * (1 + side * terms.fee)
            spent += quantity * cash_per_share
            slope += shrinking * cash_per_share
        else:
            spent += quantity * price + orders.cost[k]
            slope += shrinking * (price + orders.marginal_cost[k]) * (quantity != 0)
            idle_slope += shrinking * price
    return spent, slope if slope else idle_slope


@part
def plan_within(
    budget: float, orders: Orders, by_size: object, with_shorts: bool, terms: OrderTerms, dust: float
) -> tuple[float, int]:
    """Plan with the largest common factor on long goals, or on all, that keeps to the budget.

    Returns the factor, and the number of sales that were dropped because even that was not enough.
    """
    low, high, funded = 0.0, 1.0, 1.0
    for attempt in range(48):
        _plan(orders, funded, funded if with_shorts else 1.0, terms, dust)
        spent, slope = _spending(orders, by_size, with_shorts, terms)
        excess = spent - budget
        if slope == 0 or abs(excess) <= dust or (excess < 0 and funded == 1) or (excess > 0 and funded == 0):
            return funded, 0 if by_size is None else _drop_losing_sales(orders, excess - dust)
        low, high = (low, funded) if excess > 0 else (funded, high)
        if high - low < 1e-9:
            break
        funded = max(funded - excess / slope, 0.0)
        if attempt >= NEWTON_STEPS or not low <= funded < high:
            funded = (low + high) / 2
    _plan(orders, low, low if with_shorts else 1.0, terms, dust)
    return low, 0


@part
def _drop_losing_sales(orders: Orders, excess: float) -> int:
    """Cancel sales that cost more than they bring in, until `excess` is saved. Returns how many."""
    dropped = 0
    for k in range(len(orders.goal) if excess > 0 else 0):
        loss = orders.quantity[k] * orders.price[k] + orders.cost[k]
        if excess > 0 and orders.quantity[k] < 0 < loss:
            orders.quantity[k], excess, dropped = 0.0, excess - loss, dropped + 1
    return dropped
