"""Run a broker again over the orders on record, on the best data known. No agent is asked again."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from nextopen.brokers.base import Broker
from nextopen.engine.journal import Journal
from nextopen.engine.loop import trade_day
from nextopen.engine.run import Run
from nextopen.engine.state import Books
from nextopen.market.dataset import Floats, Ints, date_of
from nextopen.market.events import Roster
from nextopen.market.market import Market
from nextopen.paper.state import RecordedOrders, decode_books, encode_books
from nextopen.settings import Settings
from nextopen.storage.paper import Checkpoint


class RecordedRun(Run):
    """A run that repeats the orders of one member of a paper account. `orders` has them by their day since 1970."""

    def __init__(
        self,
        member: str,
        orders: dict[int, RecordedOrders],
        settings: Settings,
        journal: Journal,
        broker_class: type[Broker],
    ) -> None:
        super().__init__(settings, journal, broker_class)
        self.member, self._recorded = member, orders
        self._by_day: dict[int, RecordedOrders] = {}
        # The last universe, ids and symbols for which `_places` was worked out, and its result. Most days repeat them.
        self._last_match: tuple[Roster, list[str], list[str], Ints] | None = None
        self.checkpoints: list[Checkpoint] = []

    def rerun(self, market: Market, checkpoint: Checkpoint, last: int) -> Books | None:
        """Book the days after the checkpoint, up to `last`. Returns the books then, or None if there was no day."""
        # An order whose evening has left the data still meets the next open.
        for epoch_day, orders in self._recorded.items():
            if self.member in orders.weights:
                self._by_day[market.last_day_by(date_of(epoch_day))] = orders
        if checkpoint.books is not None:
            decode_books(checkpoint.books).restore(self, market)
            self.status = "running" if self.broker.solvent else "insolvent"
        for day in range(market.last_day_by(date_of(checkpoint.day)) + 1, last + 1):
            if self.status != "running":
                break
            trade_day(market, day, [self])
            if is_checkpoint(market, day) and self.broker.solvent:
                books = encode_books(Books.of(self, market, day))
                self.checkpoints.append(Checkpoint(self.member, market.epoch_days[day], books))
        return Books.of(self, market, self.journal.day) if self.journal.day >= 0 else None

    def decide(self, market: Market, today: int, universe: Roster, shared: dict[Hashable, Any]) -> None:
        if (orders := self._by_day.get(today)) is None:
            self.submit(None, universe, {})
            return
        match = self._last_match
        if match is None or match[0] is not universe or match[1:3] != orders[:2]:
            match = self._last_match = universe, orders.ids, orders.symbols, _places(orders, market, today, universe)
        places, reasons = match[3], orders.reasons.get(self.member, {})
        reasons = {int(places[place]): reason for place, reason in reasons.items() if places[place] >= 0}
        self.submit(self._weights(orders.weights[self.member], places, universe), universe, reasons)

    def _weights(self, given: Floats, places: Ints, universe: Roster) -> Floats:
        """The weights in today's universe. What is no longer in it stays in cash, and two that are now one add up."""
        is_named = ~np.isnan(given) & (places >= 0)
        weights = np.bincount(places[is_named], given[is_named], len(universe)).astype(np.float64)
        if np.isnan(given).any():
            weights[np.bincount(places[is_named], minlength=len(universe)) == 0] = np.nan
        return weights


def is_checkpoint(market: Market, day: int) -> bool:
    """Books are kept for the first day of each month, so that a correction never has to go much further back."""
    return day > 0 and market.months[day] != market.months[day - 1]


def _places(orders: RecordedOrders, market: Market, today: int, universe: Roster) -> Ints:
    """Where each ordered asset is in the universe, or -1.

    An order was for whatever traded under its symbol, unless the data has ids of its own or nothing had the symbol.
    """
    has_ids, places = market.dataset.bars.id is not None, []
    for key, symbol in zip(orders.ids, orders.symbols, strict=True):
        place = None if has_ids else universe.position_of_symbol.get(symbol)
        if place is None and (asset := market.find(key, symbol, today)) is not None:
            place = universe.position.get(asset)
        places.append(-1 if place is None else place)
    return np.array(places, np.int64)
