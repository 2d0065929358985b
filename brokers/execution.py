"""Sizing and filling a day's orders.

A `sheet` has one column for each listed asset and the rows named below. Sums run in the assets' order, with no
reordering by the compiler, so a result is the same in every process.
"""

from __future__ import annotations

import numpy as np

from nextopen.market.dataset import Floats, Ints
from nextopen.support import compiled

SHARES = 0
PRICE = 1  # the latest known, adjusted for actions
FLOW = 2  # cash taken out of the asset, less cash put in
TARGET = 3  # the order, as a weight; NaN for none
FIXED = 4  # the order in shares, if it was sized at the close
REASON = 5  # an index into FILL_REASONS
REBALANCE, RETRY, INDEX_EXIT = 0.0, 1.0, 2.0

ROUNDING = 1e-12  # a share of equity that is floating-point noise, not money
LIQUID_SHARE = 0.10  # of usual volume: the order size up to which 10 bps is a fair guess

kernel = compiled.kernel(nogil=True, error_model="numpy")


@kernel
def exposure(weights: Floats) -> tuple[float, float]:
    """Net and gross; NaN if any weight is."""
    net = gross = 0.0
    for weight in weights:
        net += weight
        gross += abs(weight)
    return net, gross


@kernel
def place(sheet: Floats, positions: Ints, weights: Floats, equity: float) -> float:
    """Replace every order. Returns the sum of the weights, counting those left alone as they are now."""
    for i in range(sheet.shape[1]):
        sheet[TARGET, i], sheet[FIXED, i], sheet[REASON, i] = 0.0, 0.0, INDEX_EXIT
    invested = 0.0
    for k, i in enumerate(positions):
        sheet[TARGET, i], sheet[REASON, i] = weights[k], REBALANCE
        invested += sheet[SHARES, i] * sheet[PRICE, i] / equity if np.isnan(weights[k]) else weights[k]
    return invested


@kernel
def equity_after_costs(weights: Floats, held: Floats, value: float, fee: float, slippage: float) -> float:
    """Solve E = V - c * sum |w E - h|. It is convex and piecewise linear, so Newton's method ends exactly."""
    buy_cost, sell_cost = slippage + fee * (1 + slippage), slippage + fee * (1 - slippage)
    equity = value
    for _ in range(100):
        cost, slope = 0.0, 1.0
        for k in range(len(weights)):
            gap = weights[k] * equity - held[k]
            rate = buy_cost if gap > 0 else -sell_cost
            cost += rate * gap
            slope += rate * weights[k]
        step = (equity + cost - value) / slope
        equity -= step
        if slope <= 0 or equity <= 0:
            return 0.0  # trading would cost all there is
        if abs(step) <= ROUNDING * value:
            break
    return equity


@kernel
def whole(shares: float) -> float:
    """Toward zero, so that a short rounds as a long does; 29.999999999999996 is 30."""
    return np.trunc(shares * (1 + ROUNDING))


@kernel
def plan(
    orders: Floats, funded: float, fee: float, slippage: float, whole_shares: bool, min_trade: float, dust: float
) -> tuple[float, float]:
    """Write each order's quantity, with long targets times `funded`. Returns the cash spent, and its slope."""
    goals, held, prices, limits, quantities = orders[0], orders[1], orders[2], orders[3], orders[4]
    spent = slope = 0.0
    for k in range(len(goals)):
        goal = goals[k] * funded if goals[k] > 0 else goals[k]
        if whole_shares:
            goal = whole(goal)
        quantity = goal - held[k]
        if abs(quantity) > limits[k]:
            quantity = np.copysign(limits[k], quantity)
        if abs(quantity) * prices[k] < max(min_trade, dust) and goal != 0:
            quantity = 0.0
        side = np.copysign(1.0, quantity)
        cash_per_share = prices[k] * (1 + side * slippage) * (1 + side * fee)
        quantities[k] = quantity
        spent += quantity * cash_per_share
        slope += max(goals[k], 0.0) * cash_per_share
    return spent, slope


@kernel
def plan_within(
    budget: float, orders: Floats, fee: float, slippage: float, whole_shares: bool, min_trade: float, dust: float
) -> float:
    """Plan with the largest common factor on long targets that spends no more than the budget. Returns the factor."""
    low, high, funded = 0.0, 1.0, 1.0
    for attempt in range(48):
        spent, slope = plan(orders, funded, fee, slippage, whole_shares, min_trade, dust)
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
    plan(orders, low, fee, slippage, whole_shares, min_trade, dust)
    return low


@kernel
def trade(
    sheet: Floats,
    assets: Ints,
    opens: Floats,
    usual_volume: Floats,
    fills: Floats,
    cash: float,
    receivable: float,
    invested: float,
    sized_equity: float,
    fee: float,
    slippage: float,
    whole_shares: bool,
    min_trade: float,
    volume_cap: float,
    least_equity: float,
) -> tuple[int, int, float, float, float, float, float, float]:
    """Fill what can be filled at the open, into `fills`. An order that is left stays on the sheet.

    `sized_equity` is NaN unless the orders were fixed in shares at the close, and `volume_cap` NaN for no cap.
    Returns the counts of fills and of orders left, then equity before trading, cash after it, fees, value traded,
    value traded in large orders, and the factor on long targets.
    """
    shares, prices, targets = sheet[SHARES], sheet[PRICE], sheet[TARGET]
    columns, weights, held = np.empty(len(opens), np.int64), np.empty(len(opens)), np.empty(len(opens))
    value, count, left = cash + receivable, 0, 0
    for i in range(len(opens)):
        if not np.isnan(opens[i]):
            prices[i] = opens[i]
        value += shares[i] * prices[i]
        if np.isnan(targets[i]) or (targets[i] == 0 and shares[i] == 0):
            targets[i] = np.nan
        elif np.isnan(opens[i]):
            left += 1
        else:
            columns[count], weights[count], held[count] = i, targets[i], shares[i] * prices[i]
            count += 1
    if value < least_equity:
        return 0, 0, value, cash, 0.0, 0.0, 0.0, 1.0

    size_now = np.isnan(sized_equity)
    equity = equity_after_costs(weights[:count], held[:count], value, fee, slippage) if size_now else sized_equity
    orders = np.empty((5, count))
    for k in range(count):
        i = columns[k]
        limit = volume_cap * usual_volume[i]
        orders[0, k] = weights[k] * equity / prices[i] if size_now else sheet[FIXED, i]
        orders[1, k], orders[2, k], orders[3, k] = shares[i], prices[i], whole(limit) if whole_shares else limit
    least_cash = min(0.0, (1 - invested) * equity)
    funded = plan_within(cash - least_cash, orders, fee, slippage, whole_shares, min_trade, ROUNDING * value)

    filled, spent, fees, traded, over_volume = 0, 0.0, 0.0, 0.0, 0.0
    for k in range(count):
        i, quantity = columns[k], orders[4, k]
        if abs(quantity) >= orders[3, k]:
            left += 1
        else:
            targets[i] = np.nan
        if quantity == 0:
            continue
        price = prices[i] * (1 + np.copysign(slippage, quantity))
        paid = fee * abs(quantity * price)
        row = fills[filled]
        row[0], row[1], row[2], row[3], row[4] = assets[i], quantity, price, paid, sheet[REASON, i]
        filled += 1
        shares[i] += quantity
        sheet[FLOW, i] -= quantity * price + paid
        spent += quantity * price + paid
        fees += paid
        traded += abs(quantity) * prices[i]
        if abs(quantity) > LIQUID_SHARE * usual_volume[i]:
            over_volume += abs(quantity) * prices[i]
    return filled, left, value, cash - spent, fees, traded, over_volume, funded


@kernel
def mark(sheet: Floats, closes: Floats) -> tuple[float, float, float]:
    """Value the holdings. Returns the net, the gross and the largest."""
    net = gross = largest = 0.0
    for i in range(len(closes)):
        sheet[PRICE, i] = closes[i]
        value = sheet[SHARES, i] * closes[i]
        net += value
        gross += abs(value)
        largest = max(largest, abs(value))
    return net, gross, largest
