"""The agents that trade on messy feeds, and one that repeats what they decided."""

from __future__ import annotations

import numpy as np

from nextopen import Agent, Day, Only, SimulatedBroker
from nextopen.market.dataset import Floats


class Whimsical(Agent):
    """Random weights on some days."""

    shorts: bool = False
    activity: float = 1.0

    def on_close(self, day: Day) -> Floats | None:
        if day.rng.random() > self.activity or not day.symbols:
            return None
        weights = day.rng.dirichlet(np.ones(len(day.symbols))) * (day.rng.random(len(day.symbols)) < 0.8)
        return weights * day.rng.choice([-1, 1, 1], len(weights)) if self.shorts else weights


class Repeating(Agent):
    """Answers from a record: for each date, rows of the symbols to try and a weight, and if there are no others."""

    record: dict[str, tuple[list[tuple[list[str], float]], bool]]

    def on_close(self, day: Day) -> dict[str, float] | Only | None:
        if str(day.date) not in self.record:
            return None
        rows, is_whole = self.record[str(day.date)]
        weights: dict[str, float] = {}
        for symbols, weight in rows:
            for symbol in [symbol for symbol in symbols if symbol in day.symbols][:1]:
                weights[symbol] = weights.get(symbol, 0.0) + weight
        return weights if is_whole else Only(weights)


class RepeatingBroker(SimulatedBroker):
    """The simulated broker, for `Repeating`."""

    def open_orders(self) -> dict[int, float]:
        """The record has the waiting orders that were kept, so `Only` must not keep any more."""
        return {}
