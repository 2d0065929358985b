"""What trading costs, and the equity that is left once it is paid."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextopen.brokers.base import Terms
from nextopen.market.dataset import Floats
from nextopen.support import compiled

ROUNDING = 1e-12  # A share of equity that is floating-point noise, not money.

kernel = compiled.kernel(nogil=True, error_model="numpy")

OrderTerms = NDArray[Any]  # One record of ORDER_TERMS. Kernels take it far more quickly than a named tuple.
ORDER_TERMS = np.dtype(
    [
        ("fee", np.float64),  # A fraction of the value traded, as slippage is.
        ("slippage", np.float64),
        ("min_trade", np.float64),
        ("volume_cap", np.float64),  # NaN for no cap.
        ("whole_shares", np.bool_),
    ]
)


def order_terms(terms: Terms) -> OrderTerms:
    """The terms of an account that decide how its orders are sized and what they cost."""
    fee, slippage = terms.cost_bps / 10_000, terms.slippage_bps / 10_000
    return np.array([(fee, slippage, terms.min_trade, terms.volume_cap or np.nan, terms.whole_shares)], ORDER_TERMS)


@kernel
def equity_after_costs(weights: Floats, held: Floats, value: float, terms: OrderTerms) -> float:
    """Solve E = V - c * sum |w E - h|. It is convex and piecewise linear, so Newton's method ends exactly."""
    fee, slippage = terms[0].fee, terms[0].slippage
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
            return 0.0  # Trading would cost all there is.
        if abs(step) <= ROUNDING * value:
            break
    return equity
