"""From a paper account's decision and a real account's positions to orders. Nothing here reads or writes anything."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from nextopen.brokers.base import ONE_CENT
from nextopen.brokers.mirrors.base import RealAccount
from nextopen.storage.mirrors import MirrorOrder

SMALLEST_ORDER = 1.0  # In money. Brokers refuse less.
LARGEST_DRIFT = 0.2  # A holding that the agent leaves alone is mended if it is off by more than this share of itself.
FRACTION_DIGITS, QUANTITY_DIGITS = 6, 9


@dataclass(frozen=True)
class SimulatedAccount:
    """A simulated account on the evening of its last decision. Everything is by symbol."""

    decided: str
    session: str  # The date of the next open.
    equity: float
    shares: Mapping[str, float]
    closes: Mapping[str, float]
    targets: Mapping[str, float]  # The weights of the assets that have an order. The others are left alone.
    whole_shares: bool = False
    min_trade: float = 0.0
    deposit: float = 0.0  # What comes or goes at the next open. The weights are those after it.

    def weight(self, symbol: str) -> float:
        if symbol in self.targets:
            return self.targets[symbol]
        value = self.shares[symbol] * self.closes[symbol] if symbol in self.shares else 0.0
        return value / max(self.equity + self.deposit, ONE_CENT)


def letters_of(symbol: str) -> str:
    """What all the spellings of a ticker have in common: BRK.B, BRK-B, BRK/B and `BRK B` are one."""
    return re.sub(r"[-/ ]", ".", symbol.upper())


def respelled(real: RealAccount, symbols: Iterable[str]) -> RealAccount:
    """The account with its tickers written as these symbols are."""
    ours = {letters_of(symbol): symbol for symbol in symbols}
    positions = {ours.get(letters_of(symbol), symbol): shares for symbol, shares in real.positions.items() if shares}
    orders = [replace(order, symbol=ours.get(letters_of(order.symbol), order.symbol)) for order in real.orders]
    return replace(real, positions=positions, orders=orders)


def plan(
    simulated: SimulatedAccount,
    real: RealAccount,
    behind: Collection[str] | None,
    allows_fractions: Callable[[str], bool],
    prefix: str,
) -> list[MirrorOrder]:
    """The orders that bring the real account to the simulated weights, with the sales first.

    An asset that the agent leaves alone is left alone here too, unless the mirror is `behind` in it (None stands for
    every asset) or has drifted far from it.
    """

    def in_lots(symbol: str, shares: float, is_short: bool) -> float:
        """Round toward zero, to a quantity that the broker takes. The inner rounding removes float noise."""
        digits = 0 if is_short or simulated.whole_shares or not allows_fractions(symbol) else FRACTION_DIGITS
        return math.trunc(round(shares * 10**digits, 3)) / 10**digits

    busy, orders = {order.symbol for order in real.orders if order.is_open}, []
    for number, symbol in enumerate(sorted({*simulated.targets, *simulated.shares, *real.positions})):
        weight, held, close = simulated.weight(symbol), real.positions.get(symbol, 0.0), simulated.closes.get(symbol)
        if weight and not close:
            continue  # The paper account cannot trade it either, until it has a price.
        goal = in_lots(symbol, weight * real.equity / close, weight < 0) if weight and close else 0.0
        wanted = round(goal - held, QUANTITY_DIGITS)
        is_due = symbol in simulated.targets or behind is None or symbol in behind
        is_due = is_due or abs(wanted) > LARGEST_DRIFT * max(abs(goal), abs(held))
        is_small = abs(wanted) * (close or 0.0) < max(SMALLEST_ORDER, simulated.min_trade)
        closes_holding = held and not goal
        if is_due and (closes_holding or not is_small):
            id = f"{prefix}{simulated.decided.replace('-', '')}-{number}"
            order = MirrorOrder(id, simulated.decided, simulated.session, symbol, weight, held, wanted, wanted, close)
            if symbol in busy:
                order = _cut(order, 0.0, "another order for it is still open")
            elif goal * held < 0:
                order = _cut(order, -held, "no order may cross zero, so the rest follows a day later")
            orders.append(order)

    # A sale frees no buying power until it is filled, so purchases may have to be finished the next day.
    needed = sum(abs(order.quantity) * (order.close or 0.0) for order in orders if _adds_risk(order))
    if real.buying_power is not None and needed > max(real.buying_power, 0.0):
        share = max(real.buying_power, 0.0) / needed
        for place, order in enumerate(orders):
            if _adds_risk(order):
                quantity = in_lots(order.symbol, order.quantity * share, order.quantity < 0)
                is_small = abs(quantity) * (order.close or 0.0) < SMALLEST_ORDER
                orders[place] = _cut(order, 0.0 if is_small else quantity, "there was too little buying power")
    return sorted(orders, key=lambda order: (order.wanted > 0, order.symbol))


def _adds_risk(order: MirrorOrder) -> bool:
    return order.quantity != 0 and order.quantity * order.held >= 0


def _cut(order: MirrorOrder, quantity: float, reason: str) -> MirrorOrder:
    return order._replace(quantity=quantity, status="stored" if quantity else "not sent", detail=reason)
