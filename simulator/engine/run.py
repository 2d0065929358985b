"""What the event loop needs from anything that trades."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from nextopen.brokers.base import ONE_CENT, Broker, Statement
from nextopen.engine.conditions import DailyConditions, beyond_fixed_terms, check_broker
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
        check_broker(broker_class, beyond_fixed_terms(settings))
        self.settings, self.journal, self.broker = settings, journal, broker_class(settings, journal)
        self.status: Status = "running"
        self.message = ""
        self.benchmark, self.last_return = settings.cash, 0.0
        self.family: Sequence[Run] = [self]  # Itself and its shadow accounts, in the order in which they decide.
        self.conditions: DailyConditions | None = None
        self.is_new = True  # It has booked no day. Only `conditions` need to know.
        self.is_emptied = False  # By a withdrawal.
        # As a fund issues units, each deposit adds to these in proportion. So equity per unit moves with returns alone.
        self.units = 1.0

    @property
    def wealth(self) -> float:
        """What the opening equity has grown to, had no money come or gone since."""
        return self.broker.equity / self.units

    def follow(self, conditions: DailyConditions | None) -> None:
        """Give the whole family its conditions, before it books a day on their market."""
        for member in self.family:
            member.conditions = conditions

    def weigh_by_time(self, conditions: DailyConditions, today: int, equity_yesterday: float) -> float:
        """Count today's deposit or withdrawal. Returns the day's return, in which it has no part."""
        yesterday, wealth, deposit = equity_yesterday / self.units, self.wealth, 0.0
        if self.is_new:  # Whatever came on the first day is part of the opening equity.
            self.is_new, self.benchmark, yesterday = False, wealth, wealth or 1.0
            if conditions.early:
                count, total = len(conditions.early), sum(amount for _, amount in conditions.early)
                self.journal.notice(-1, "deposits", f"{count} dated before the start are left out, {total:,.2f} in all")
        elif transfer := self.broker.todays_transfer():
            deposit, before = transfer
            if before + deposit < ONE_CENT:  # The account was emptied, so its return ends at the open.
                wealth, self.is_emptied = before / self.units, True
            else:
                self.units *= (before + deposit) / before
                wealth = self.wealth
        if deposit or self.units != 1 or conditions.has_cash_series:
            self.journal.funding(deposit, wealth, conditions.cash_rates[today])
        return wealth / yesterday - 1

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
    def wealth(self) -> float:
        return self._run.wealth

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
