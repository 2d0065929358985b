"""The simulated broker on a live feed, where actions arrive late and their dates move."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nextopen.brokers.base import Ledger, Terms
from nextopen.brokers.execution import PRICE, SHARES, TARGET
from nextopen.brokers.simulated import SimulatedBroker
from nextopen.market.events import Action, Merger, Morning, Opening, Spinoff


@dataclass
class LateAction:
    action: Action
    shares: float | None = None  # held at its ex-date; a shadow account has no books to tell, and uses today's
    last_prices: dict[int, float] = field(default_factory=dict)  # of its assets: for one that has ended, its terms
    assumed_payout: float | None = None  # what a delisting that was assumed in the meantime paid


class LiveBroker(SimulatedBroker):
    """Set `late` and `booked_already` before a morning. They are used once."""

    def __init__(self, terms: Terms, ledger: Ledger) -> None:
        super().__init__(terms, ledger)
        self.late: list[LateAction] = []
        self.booked_already: list[Action] = []

    def before_open(self, morning: Morning) -> None:
        for late in self.late:
            self._settle(late)
        actions = [action for action in morning.actions if action not in self.booked_already]
        self.late, self.booked_already = [], []
        super().before_open(replace(morning, actions=actions))

    def shares(self, asset: int) -> float:
        return self.book.sheet.item(SHARES, self.book.column(asset)) if asset in self.book.assets else 0.0

    def _settle(self, late: LateAction) -> None:
        book, action = self.book, late.action
        shares = self.shares(action.asset) if late.shares is None else late.shares
        if not shares:
            return
        other = [action.other] if isinstance(action, Spinoff | Merger) and action.other >= 0 else []
        returning = np.setdiff1d([action.asset, *other], book.assets)
        self._align(np.union1d(book.assets, returning))  # the morning's own roster drops them again
        for asset in returning.tolist():
            book.sheet[PRICE, book.column(asset)] = late.last_prices.get(asset, 0.0)
        if late.assumed_payout is not None:
            book.take_back_delisting(action.asset, shares, late.assumed_payout)
        book.apply(action, shares)
        self._dispose_of_outsider(action)


def estimate_orders(state: dict[str, Any], terms: Terms) -> list[tuple[int, float, float, float, float]]:
    """(asset, target weight, shares held, shares to trade, price), from a trial open at the last closing prices."""
    broker = LiveBroker(terms, Ledger())
    broker.load_state(state, {asset: asset for asset in state["known"].tolist()})
    broker._align(broker.book.assets)
    assets, before = broker.book.assets, broker.book.sheet.copy()
    prices = np.where(before[PRICE] > 0, before[PRICE], np.nan)
    broker.at_open(Opening(prices, np.full(len(assets), np.nan, np.float32)))
    orders = broker.book.sheet[SHARES] - before[SHARES]
    wanted = ~np.isnan(before[TARGET]) & ((before[TARGET] != 0) | (before[SHARES] != 0))
    columns = (assets, before[TARGET], before[SHARES], orders, before[PRICE])
    return list(zip(*(column[wanted].tolist() for column in columns), strict=True))
