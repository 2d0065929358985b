"""The simulated broker's record of each listed asset. It is a numpy record array, so that kernels can share it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextopen.market.dataset import Ints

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
    ]
)
REBALANCE, RETRY, INDEX_EXIT = 0, 1, 2


def empty_positions(assets: Ints) -> Positions:
    """Nothing held and nothing ordered."""
    positions = np.zeros(len(assets), POSITION)
    positions["asset"], positions["target_weight"] = assets, np.nan
    return positions
