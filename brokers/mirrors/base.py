"""What a mirror needs from a real broker."""

from __future__ import annotations

import datetime
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nextopen.support.errors import NextopenError


class OrderRejected(NextopenError):
    """The broker will not take an order, for the reason given."""


@dataclass(frozen=True)
class RealOrder:
    """An order as the broker has it. Quantities are negative for a sale."""

    id: str  # The id that it was sent under.
    symbol: str
    is_open: bool  # Whether more of it may yet be filled.
    filled: float = 0.0
    price: float | None = None  # The average over its fills.
    filled_on: datetime.date | None = None  # The default is the session that it was meant for.
    fee: float = 0.0
    detail: str = ""  # The broker's own word for how it stands.


@dataclass(frozen=True)
class RealAccount:
    """An account as the broker has it."""

    id: str
    equity: float
    positions: Mapping[str, float]  # The shares of each symbol, negative for a short.
    buying_power: float | None = None  # The value that new purchases and short sales may add up to, if it is limited.
    orders: Sequence[RealOrder] = ()  # All that are open and the most recent others, with the newest first.


class Mirror(ABC):
    """A real broker. Subclass it to add one; it is built with no arguments, and takes its keys from the environment.

    Nextopen decides what to order, keeps the record and sends nothing twice. Any exception but `OrderRejected` ends
    the attempt, and the next `paper run` goes on from there.
    """

    @abstractmethod
    def account(self) -> RealAccount:
        """How the account stands now."""

    @abstractmethod
    def send(self, id: str, symbol: str, quantity: float) -> RealOrder:
        """Place a market order for the next open. Raise `OrderRejected` if the broker refuses it."""

    @abstractmethod
    def look_up(self, id: str) -> RealOrder | None:
        """The order that was sent under this id, or None if the broker never got one."""

    def allows_fractions(self, symbol: str) -> bool:
        """Whether a part of a share can be held long."""
        return False
