"""What the online agents share: a start at equal weights, and following the universe as it changes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nextopen.agents.base import Agent
from nextopen.market.dataset import Floats, Ints

if TYPE_CHECKING:
    from nextopen.agents.context import Day


class OnlineAgent(Agent):
    """An agent that starts at equal weights, and updates its last target `b` from each day's price relatives."""

    def next_target(self, x: Floats, day: Day) -> Floats:
        """`x` holds today's price relatives, 1 + the total return. It is aligned with `self.b` and `day.symbols`."""
        raise NotImplementedError

    def realign(self, stayed: Ints, came_from: Ints, day: Day) -> None:
        """Move any other state to a new universe, whose places `stayed` hold the assets that were at `came_from`."""

    def on_start(self, day: Day) -> None:
        self.b = np.empty(0)
        self._ids: list[str] = []
        self._symbols: tuple[str, ...] = ()

    def on_close(self, day: Day) -> Floats:
        was_invested = len(self.b) > 0
        if day.symbols is not self._symbols:  # It is the same tuple for as long as the universe stays the same.
            self._symbols = day.symbols
            if day.ids != self._ids:
                self._change_universe(day)
        if was_invested and len(self.b):
            self.b = self.next_target(price_relatives(day, 1)[0], day)
        return self.b

    def _change_universe(self, day: Day) -> None:
        """Each newcomer gets an equal share, 1 / n. The others share the rest in their old proportions."""
        old_place = {asset: place for place, asset in enumerate(self._ids)}
        self._ids = day.ids
        sources = np.array([old_place.get(asset, -1) for asset in self._ids], np.int64)
        stayed = np.flatnonzero(sources >= 0)
        kept, self.b = self.b[sources[stayed]], np.ones(len(sources)) / len(sources)
        if kept.sum() > 0:
            self.b[stayed] = kept / kept.sum() * (len(stayed) / len(sources))
        self.realign(stayed, sources[stayed], day)


def price_relatives(day: Day, days: int) -> Floats:
    """A row for each of the last days. It is 1 where an asset had no price, as the broker would mark it."""
    relatives = day.returns_array(days) + 1
    relatives[~(relatives > 0)] = 1.0
    return relatives
