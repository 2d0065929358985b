"""The agents that trade on messy feeds, and one that repeats what they decided."""

from __future__ import annotations

import numpy as np

from nextopen import Agent, Day, SimulatedBroker
from nextopen.market.dataset import Floats
from nextopen.market.events import Roster

LEAVE_ALONE = 1e-300  # An agent cannot answer NaN, so `RepeatingBroker` reads this as NaN.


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
    """Answers from a record: for each date, rows of the symbols to try and a weight, and the weight of the rest."""

    record: dict[str, tuple[list[tuple[list[str], float]], float]]

    def on_close(self, day: Day) -> dict[str, float] | None:
        if str(day.date) not in self.record:
            return None
        rows, rest = self.record[str(day.date)]
        weights: dict[str, float] = {}
        for symbols, weight in rows:
            for symbol in [symbol for symbol in symbols if symbol in day.symbols][:1]:
                weights[symbol] = weights.get(symbol, 0.0) + weight
        return dict.fromkeys(day.symbols, rest) | weights


class RepeatingBroker(SimulatedBroker):
    """The simulated broker, for `Repeating`."""

    def submit(self, weights: Floats | None, universe: Roster) -> None:
        is_left = weights is not None and (weights != 0) & (abs(weights) < 1e-200)
        super().submit(None if weights is None else np.where(is_left, np.nan, weights), universe)
