"""What a fill costs: slippage and market impact, which are in its price, and its fee."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextopen.brokers.base import Terms
from nextopen.support.compiled import part

ROUNDING = 1e-12  # A share of equity that is floating-point noise, not money.
MOST_IMPACT = 0.5  # Of the price. Without a limit, a large enough sale would bring in less than nothing.


class OrderTerms(NamedTuple):
    """The terms of an account that decide how its orders are sized and what they cost."""

    fee: float  # A fraction of the value traded, as slippage is.
    slippage: float
    fee_per_share: float
    min_fee: float
    impact: float
    min_trade: float
    volume_cap: float  # NaN for no cap.
    whole_shares: bool


PackedTerms = NDArray[Any]  # OrderTerms as an array, which a kernel takes from Python far more quickly.


def pack(terms: Terms) -> PackedTerms:
    costs = terms.cost_bps / 10_000, terms.slippage_bps / 10_000, terms.fee_per_share, terms.min_fee, terms.impact
    min_trade = max(terms.min_trade, terms.min_fee)  # Nobody makes a trade that is worth less than its fee.
    return np.array(OrderTerms(*costs, min_trade, terms.volume_cap or np.nan, terms.whole_shares), np.float64)


@part
def unpack(terms: PackedTerms) -> OrderTerms:
    return OrderTerms(terms[0], terms[1], terms[2], terms[3], terms[4], terms[5], terms[6], terms[7] != 0)


@part
def impact_of(quantity: float, illiquidity: float, terms: OrderTerms) -> float:
    """The square-root law, as a fraction of the price."""
    return min(terms.impact * illiquidity * np.sqrt(abs(quantity)), MOST_IMPACT)


@part
def price_and_fee(quantity: float, opening_price: float, impact: float, terms: OrderTerms) -> tuple[float, float]:
    price = opening_price * (1 + np.copysign(terms.slippage + impact, quantity))
    return price, max(terms.fee * abs(quantity * price) + terms.fee_per_share * abs(quantity), terms.min_fee)


@part
def cost_of(quantity: float, opening_price: float, illiquidity: float, terms: OrderTerms) -> tuple[float, float]:
    """All that a fill costs beyond the opening price, and the derivative of that by the signed quantity."""
    side, impact = np.copysign(1.0, quantity), impact_of(quantity, illiquidity, terms)
    price, fee = price_and_fee(quantity, opening_price, impact, terms)
    premium = opening_price * side * (terms.slippage + (1.5 * impact if impact < MOST_IMPACT else impact))
    marginal_fee = terms.fee * (opening_price + premium) + terms.fee_per_share if fee > terms.min_fee else 0.0
    return quantity * (price - opening_price) + fee, premium + side * marginal_fee


@part
def proportional_costs(terms: OrderTerms) -> tuple[float, float]:
    """Of buying and of selling, as fractions of the value at the open, where nothing depends on an order's size."""
    return terms.slippage + terms.fee * (1 + terms.slippage), terms.slippage + terms.fee * (1 - terms.slippage)
