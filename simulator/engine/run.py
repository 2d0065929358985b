"""What the event loop needs from anything that trades."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from nextopen.brokers.base import Broker, Statement
from nextopen.engine.journal import Journal
from nextopen.market.dataset import Floats
from nextopen.market.events import Entries, Roster
from nextopen.market.market import Market
from nextopen.settings import Settings
from nextopen.storage.runs import Status


class Run(ABC):
    """A broker's account, its journal, and a way to decide after each close."""

    statement: Statement  # At the last close.

    def __init__(self, settings: Settings, journal: Journal, broker_class: type[Broker]) -> None:
        self.settings, self.journal, self.broker = settings, journal, broker_class(settings, journal)
        self.status: Status = "running"
        self.message = ""
        self.benchmark, self.last_return = settings.cash, 0.0
        self.family: Sequence[Run] = [self]  # Itself and its shadow accounts, in the order in which they decide.

    @abstractmethod
    def decide(self, market: Market, today: int, universe: Roster, shared: dict[Hashable, Any]) -> None:
        """Submit tomorrow's target to the broker."""

    def submit(self, weights: Floats | None, universe: Roster, reasons: Mapping[int, str]) -> None:
        """`reasons` explains the orders that are no rebalancing, by their places in the universe."""
        self.broker.submit(weights, universe)
        for place in reasons:
            self.broker.explain(int(universe.assets[place]), reasons[place])

    def fail(self, error: BaseException, culprit: Run, date: str) -> None:
        """Deal with an error in the `decide` of one of the family."""
        raise error


class LiveAccount:
    """A run's account as an agent may see it, at the last close."""

    __slots__ = ("_run",)

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def equity(self) -> float:
        return self._run.broker.equity

    @property
    def cash(self) -> float:
        return self._run.statement.cash

    def weights(self, universe: Roster) -> Floats:
        return self._run.broker.weights(universe)

    def positions(self) -> Floats:
        return self._run.broker.positions()

    def entries(self, roster: Roster) -> Entries | None:
        return self._run.broker.entries(roster)

    def fills(self) -> Floats:
        return np.concatenate([np.empty((0, 5)), *(rows[:, :5] for rows in self._run.journal.todays_fills)])


def with_open_orders(weights: Floats, broker: Broker, universe: Roster) -> Floats:
    """A new target replaces every order. So those that still wait, for holdings that it leaves alone, join it."""
    weights = weights.copy()
    for asset, weight in broker.open_orders().items():
        if (place := universe.position.get(asset)) is not None and np.isnan(weights[place]):
            weights[place] = weight
    return weights
