"""One day's rows about assets, as frames by symbol."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from nextopen.market.dataset import Ints
from nextopen.market.events import Action, Delisting, Dividend, Merger, Rename, Spinoff, Split
from nextopen.market.market import Market

if TYPE_CHECKING:
    import pandas as pd

KINDS = {Rename: "rename", Dividend: "dividend", Spinoff: "spinoff", Merger: "merger", Delisting: "delist"}


def by_symbol(market: Market, day: int, assets: Ints, columns: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """A row for each asset, under the name that it has in `day.symbols` or else its symbol that day."""
    import pandas as pd

    universe = market.universe(day)
    symbols = market.assets.listing_symbols[market.assets.listing_on(assets, day)]
    if market.assets.share_symbols:
        places = np.array([universe.position.get(asset, -1) for asset in assets.tolist()], np.int64)
        symbols[places >= 0] = np.array(universe.symbols, object)[places[places >= 0]]
    return pd.DataFrame(columns, pd.Index(symbols, dtype=object, name="symbol"))


def actions_frame(market: Market, day: int) -> pd.DataFrame:
    """A rename is under the new symbol, with the old one in `other`."""

    def other(action: Action) -> str | None:
        if isinstance(action, Spinoff | Merger) and action.other >= 0:
            return market.assets.symbol_on(action.other, day)
        return action.old if isinstance(action, Rename) else None

    actions = market.actions.on.get(day, [])
    columns = {
        "kind": np.array([a.kind if isinstance(a, Split) else KINDS[type(a)] for a in actions], object),
        "ratio": np.array([getattr(action, "ratio", 0) or None for action in actions], float),
        "amount": np.array([getattr(action, "amount", None) for action in actions], float),
        "other": np.array([other(action) for action in actions], object),
    }
    return by_symbol(market, day, np.array([action.asset for action in actions], np.int64), columns)
