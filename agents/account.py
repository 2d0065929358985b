"""An agent's own account at a close, and its holdings and fills as frames."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from nextopen.market.dataset import Floats
from nextopen.market.events import FILL_REASONS, Entries, Roster
from nextopen.market.frames import by_symbol
from nextopen.market.market import Market

if TYPE_CHECKING:
    import pandas as pd


class Account(Protocol):
    """What can be seen of an account. `Broker` explains the methods that it has too."""

    @property
    def equity(self) -> float: ...
    @property
    def wealth(self) -> float: ...
    @property
    def cash(self) -> float: ...
    def weights(self, universe: Roster) -> Floats: ...
    def positions(self) -> Floats: ...
    def entries(self, roster: Roster) -> Entries | None: ...
    def fills(self) -> Floats:
        """This morning's, in rows that begin with the asset, quantity, price, fee and reason."""


@dataclass(frozen=True)
class FrozenAccount:
    """An account as it stood at one close. It knows that evening's universe, and that day's listed assets."""

    equity: float
    wealth: float
    cash: float
    _weights: Floats
    _positions: Floats
    _entries: Entries | None
    _fills: Floats

    @classmethod
    def of(cls, account: Account, market: Market, day: int) -> FrozenAccount:
        weights, entries = account.weights(market.universe(day)), account.entries(market.listed(day))
        money = account.equity, account.wealth, account.cash
        return cls(*money, weights.copy(), account.positions(), entries, account.fills())

    def weights(self, universe: Roster) -> Floats:
        return self._weights.copy()

    def positions(self) -> Floats:
        return self._positions

    def entries(self, roster: Roster) -> Entries | None:
        return self._entries

    def fills(self) -> Floats:
        return self._fills


def positions_frame(account: Account, market: Market, day: int) -> pd.DataFrame:
    assets, quantity, price = account.positions().T
    listed, unknown = market.listed(day), np.full(len(assets), np.nan)
    entries, places = account.entries(listed), listed.assets.searchsorted(assets)
    entry_price, opened, gain, _ = [unknown] * 4 if entries is None else (column[places] for column in entries)
    columns = {
        "quantity": quantity,
        "price": price,
        "value": quantity * price,
        "entry_price": entry_price,
        "opened": (opened * 86_400).astype("datetime64[s]"),
        "gain": gain,
    }
    return by_symbol(market, day, assets.astype(np.int64), columns)


def fills_frame(account: Account, market: Market, day: int) -> pd.DataFrame:
    assets, quantity, price, fee, reason = account.fills().T[:5]
    reasons = np.array(FILL_REASONS, object)[reason.astype(np.intp)]
    columns = {"quantity": quantity, "price": price, "fee": fee, "reason": reasons}
    return by_symbol(market, day, assets.astype(np.int64), columns)
