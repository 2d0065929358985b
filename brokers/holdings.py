"""What an account owns and is owed, and what corporate actions do to that."""

from __future__ import annotations

import heapq
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from nextopen.brokers.base import Ledger
from nextopen.brokers.positions import PER_SHARE, empty_positions, note_entry
from nextopen.market.dataset import Ints
from nextopen.market.events import Action, Delisting, Dividend, Merger, Spinoff, Split


class UnpaidDividend(NamedTuple):
    """A dividend that counts in equity, but is not cash yet."""

    pay_day: int  # In days since 1970.
    asset: int
    amount: float
    has_accrued: bool = True  # One that is paid on the morning it is earned never does.


class Holdings:
    """An account's cash, its unpaid dividends, and a position for every listed asset."""

    def __init__(self, cash: float, whole_shares: bool, ledger: Ledger) -> None:
        self.cash, self.whole_shares, self.ledger = cash, whole_shares, ledger
        self.epoch_day = 0
        self.assets: Ints = np.empty(0, np.int64)
        self.positions = empty_positions(self.assets)
        self.unpaid: list[UnpaidDividend] = []  # A heap, so the next to be paid is first.
        self.receivable = 0.0
        self.said_no_pay_dates = False

    def align(self, assets: Ints) -> None:
        """Keep a position for each of these assets, and no others. The profit of those that go is final."""
        stays = np.zeros(len(self.assets), bool)
        positions = empty_positions(assets)
        if len(assets):
            places = assets.searchsorted(self.assets).clip(max=len(assets) - 1)
            stays = assets[places] == self.assets
            as_bytes = f"V{positions.itemsize}"  # numpy copies whole records far faster than field by field.
            positions.view(as_bytes)[places[stays]] = self.positions.view(as_bytes)[stays]
        for asset in self.assets[~stays].tolist():
            position = self.position(asset)
            if position["shares"]:  # The data has changed, and now says that the asset ended before today.
                self.apply(Delisting(asset, None))
            if position["net_cash"]:
                self.ledger.profit(asset, float(position["net_cash"]))
        self.assets, self.positions = assets, positions

    def position(self, asset: int) -> Any:
        """The asset's own record. Writing to it changes `positions`."""
        return self.positions[self.assets.searchsorted(asset)]

    def open_with(self, shares: Mapping[int, float]) -> None:
        """Take shares in at today's close. In the ledger their value is deposited, and at once spent on them."""
        for asset, quantity in shares.items():
            position = self.position(asset)
            price = float(position["price"])
            note_entry(position, quantity, price, 0.0, price, float(self.epoch_day))
            self._move_shares(position, "opening", quantity, 0.0)
            position["net_cash"] -= quantity * price
            self.ledger.cash_flow(-1, "deposit", quantity * price)
            self.ledger.cash_flow(asset, "opening", -quantity * price)

    def pay_dividends(self) -> None:
        while self.unpaid and self.unpaid[0].pay_day <= self.epoch_day:
            _, asset, amount, has_accrued = heapq.heappop(self.unpaid)
            self.cash += amount
            self.ledger.cash_flow(asset, "dividend", amount)
            if has_accrued:
                self.ledger.accrual(asset, "dividend", -amount)
        # It is summed afresh, so that it is exactly 0 once all is paid.
        self.receivable = math.fsum([dividend.amount for dividend in self.unpaid])

    def apply(self, action: Action) -> None:
        position = self.position(action.asset)
        held, price_before = float(position["shares"]), float(position["price"])
        position["price"] = price = action.price_after(price_before)
        if isinstance(action, Dividend):
            if held:
                self._earn_dividend(action, position, held * action.amount)
                position["best_price"] *= price / price_before if price_before else 1.0
        elif isinstance(action, Split):
            self._split_order(action, position)
            if held:
                _scale_entry(position, float(1 / action.ratio))
                self._move_shares(position, action.kind, self._less_fraction(position, held, action.ratio), held)
        elif isinstance(action, Spinoff):
            self._receive(action, position, held, "spinoff", price_before)
            _scale_entry(position, price / price_before if price_before else 1.0)
        elif isinstance(action, Merger | Delisting):
            self._end(action, position, held)

    def _earn_dividend(self, action: Dividend, position: Any, amount: float) -> None:
        position["net_cash"] += amount
        position["income"] += action.amount
        pay_day = action.pay_day or self.epoch_day
        if accrues := pay_day > self.epoch_day:
            self.ledger.accrual(action.asset, "dividend", amount)
        heapq.heappush(self.unpaid, UnpaidDividend(pay_day, action.asset, amount, accrues))
        if action.pay_day is None and not self.said_no_pay_dates:
            self.said_no_pay_dates = True
            detail = "this dividend has no pay date, so it is paid at once, as any later one without will be"
            self.ledger.notice(action.asset, "no pay date", detail)

    def _split_order(self, action: Split, position: Any) -> None:
        ordered = float(position["target_shares"])
        position["target_shares"] = Fraction(ordered) * action.ratio
        if self.whole_shares and ordered and abs(position["target_shares"]) < 1:
            detail = f"the split leaves less than one share of an order for {ordered:g}"
            self.ledger.notice(action.asset, "order cancelled", detail)

    def _receive(self, action: Spinoff | Merger, position: Any, held: float, kind: str, price: float) -> None:
        """Receive shares of another asset. Their worth counts as taken out of the one and put into the other.

        They inherit the gain since entry that the old shares had at `price`, and the day on which those were opened.
        """
        other = self.position(action.other)
        other["price"] = other["price"] or action.other_price
        if held:
            worth = held * action.ratio * float(other["price"])
            position["net_cash"] += worth
            other["net_cash"] -= worth
            self.ledger.accrual(action.asset, kind, worth)
            self.ledger.accrual(action.other, kind, -worth)
            received = self._less_fraction(other, held, action.ratio)
            entry, income, best = (position[name] * (other["price"] / price if price else np.nan) for name in PER_SHARE)
            note_entry(other, received, entry, income, best, position["opened"])
            self._move_shares(other, kind, received, 0.0)
            if not worth:
                self.ledger.notice(action.other, "stale price", f"received in a {kind}, and worth 0 until it trades")

    def _end(self, action: Merger | Delisting, position: Any, held: float) -> None:
        kind = "merger" if isinstance(action, Merger) else "delist"
        if abs(weight := position["target_weight"]) > 0:
            self.ledger.notice(action.asset, "ended", f"its weight of {weight:.4g} stays in cash after the {kind}")
        position["target_weight"] = np.nan
        if isinstance(action, Merger) and action.ratio:
            self._receive(action, position, held, kind, float(position["price"]))
        if not held:
            return
        amount = float(position["price"]) if action.amount is None else action.amount
        if action.amount is None:
            self.ledger.notice(action.asset, "assumed delisting", f"no terms: paid its last price, {amount:.6g}")
        self._move_shares(position, kind, 0.0, held)
        if amount or kind == "delist":
            self._move_cash(position, kind, held * amount)

    def _less_fraction(self, position: Any, held: float, ratio: Fraction) -> float:
        """`held * ratio`, exactly. With whole shares the fraction is paid out in cash, or paid in by a short."""
        exact, price = Fraction(held) * ratio, float(position["price"])
        if not self.whole_shares or not price:
            return float(exact)
        if fraction := exact - int(exact):
            self._move_cash(position, "fraction", fraction * price)
        return float(int(exact))

    def _move_shares(self, position: Any, kind: str, received: float, given: float) -> None:
        if received != given:
            position["shares"] = position["shares"] - given + received
            self.ledger.share_flow(int(position["asset"]), kind, received - given)

    def _move_cash(self, position: Any, kind: str, amount: float) -> None:
        self.cash += amount
        position["net_cash"] += amount
        self.ledger.cash_flow(int(position["asset"]), kind, amount)


def _scale_entry(position: Any, factor: float) -> None:
    for name in PER_SHARE:
        position[name] *= factor
