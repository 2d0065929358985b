"""What the event loop needs from anything that trades."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from nextopen.brokers.base import Broker, Statement
from nextopen.engine.journal import Journal
from nextopen.market.events import Roster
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
        self.family: Sequence[Run] = [self]  # The shadow accounts that it watches, if any, and then itself.

    @abstractmethod
    def decide(self, market: Market, today: int, universe: Roster, shared: dict[Hashable, Any]) -> None:
        """Submit tomorrow's target to the broker."""

    def fail(self, error: BaseException, culprit: Run, date: str) -> None:
        """Deal with an error in the `decide` of one of the family."""
        raise error
