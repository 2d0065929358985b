"""The simulated broker's record of each listed asset. It is a numpy record array, so that kernels can share it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextopen.market.dataset import Ints
from nextopen.market.events import FILL_REASONS
from nextopen.support.compiled import kernel

Positions = NDArray[Any]
POSITION = np.dtype(
    [
        ("asset", np.int64),
        ("shares", np.float64),
        ("price", np.float64),  # The latest known price, adjusted for the actions since.
        ("net_cash", np.float64),  # Cash taken out of the asset, less cash put in.
        ("target_weight", np.float64),  # The open order; NaN if there is none.
        ("target_shares", np.float64),  # The same order in shares, if it was sized at the close.
        ("reason", np.int64),  # Why it was placed, as an index into FILL_REASONS.
        # The rest describe a holding since it was last flat, for each of today's shares. They are NaN if unknown.
        ("entry_price", np.float64),  # The average price paid.
        ("income", np.float64),  # The dividends since.
        ("best_price", np.float64),  # The highest close since, or for a short the lowest, adjusted for dividends.
        ("opened", np.float64),  # In days since 1970.
    ]
)
REBALANCE, RETRY, INDEX_EXIT, WITHDRAWAL = map(FILL_REASONS.index, ("rebalance", "retry", "index exit", "withdrawal"))
PER_SHARE = ("entry_price", "income", "best_price")


def empty_positions(assets: Ints) -> Positions:
    """Nothing held and nothing ordered."""
    positions = np.zeros(len(assets), POSITION)
    positions["asset"] = assets
    for name in ("target_weight", "entry_price", "best_price", "opened"):
        positions[name] = np.nan
    return positions


@kernel(error_model="numpy")
def note_entry(position: Any, quantity: float, price: float, income: float, best_price: float, opened: float) -> None:
    """Bring a position's entry up to date for shares that it is about to get. A partial exit changes nothing."""
    held = position.shares
    if held * (held + quantity) <= 0:  # It opens, closes or changes sides.
        position.entry_price, position.income, position.best_price, position.opened = price, income, best_price, opened
    else:
        share = max(quantity / (held + quantity), 0.0)
        position.entry_price += share * (price - position.entry_price)
        position.income += share * (income - position.income)
