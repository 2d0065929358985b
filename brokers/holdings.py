"""What an account owns and is owed, and what corporate actions do to that."""

from __future__ import annotations

import heapq
import math
from fractions import Fraction

import numpy as np

from nextopen.brokers.base import Ledger
from nextopen.brokers.execution import FIXED, FLOW, PRICE, SHARES, TARGET
from nextopen.market.dataset import Ints
from nextopen.market.events import Action, Delisting, Dividend, Merger, Spinoff, Split

_EMPTY_COLUMN = np.array([[0.0], [0.0], [0.0], [np.nan], [0.0], [0.0]])


class Book:
    def __init__(self, cash: float, whole_shares: bool, ledger: Ledger) -> None:
        self.cash, self.whole_shares, self.ledger = cash, whole_shares, ledger
        self.today = 0  # days since 1970
        self.assets: Ints = np.empty(0, np.int64)
        self.sheet = np.empty((len(_EMPTY_COLUMN), 0))
        self.unpaid: list[tuple[int, int, float]] = []  # a heap of (pay day, asset, amount)
        self.receivable = 0.0
        self.said_no_pay_dates = False

    def align(self, assets: Ints) -> None:
        """Give the sheet a column for each of these assets. Those dropped have ended, and hold nothing."""
        stays = np.zeros(len(self.assets), bool)
        sheet = np.repeat(_EMPTY_COLUMN, len(assets), axis=1)
        if len(assets):
            columns = assets.searchsorted(self.assets).clip(max=len(assets) - 1)
            stays = assets[columns] == self.assets
            sheet[:, columns[stays]] = self.sheet[:, stays]
        for column in np.flatnonzero(~stays).tolist():
            if self.sheet[SHARES, column]:  # a live dataset has lost it
                self.apply(Delisting(int(self.assets[column]), None))
            if self.sheet[FLOW, column]:
                self.ledger.profit(int(self.assets[column]), float(self.sheet[FLOW, column]))
        assets.flags.writeable = False  # as a roster's are, so that the kernels are compiled once
        self.assets, self.sheet = assets, sheet

    def column(self, asset: int) -> int:
        return int(self.assets.searchsorted(asset))

    def pay_dividends(self) -> None:
        while self.unpaid and self.unpaid[0][0] <= self.today:
            _, asset, amount = heapq.heappop(self.unpaid)
            self.cash += amount
            self.ledger.cash_flow(asset, "dividend", amount)
        # Summed afresh, so that it is exactly 0 once all is paid.
        self.receivable = math.fsum([amount for _, _, amount in self.unpaid])

    def apply(self, action: Action, held: float | None = None) -> None:
        """Book an action on the shares held now or, if it was learnt late, on those `held` at its ex-date."""
        sheet, column = self.sheet, self.column(action.asset)
        if held is None:
            held = sheet.item(SHARES, column)
            sheet[PRICE, column] = action.price_after(sheet.item(PRICE, column))
            if isinstance(action, Split):
                self._split_order(action, column)
        if isinstance(action, Dividend):
            if held:
                self._dividend(action, column, held * action.amount)
        elif isinstance(action, Split):
            if held:
                self._move_shares(column, "split", self._less_fraction(column, held, action.ratio), held)
        elif isinstance(action, Spinoff):
            self._receive(action, column, held, "spinoff")
        elif isinstance(action, Merger | Delisting):
            self._end(action, column, held)

    def take_back_delisting(self, asset: int, shares: float, amount: float) -> None:
        """Undo one that was assumed, now that the true terms are known."""
        self._move_shares(self.column(asset), "reversal", shares, 0.0)
        self._move_cash(self.column(asset), "reversal", -amount)

    def _dividend(self, action: Dividend, column: int, amount: float) -> None:
        self.sheet[FLOW, column] += amount
        heapq.heappush(self.unpaid, (action.pay_day or self.today, action.asset, amount))
        if action.pay_day is None and not self.said_no_pay_dates:
            self.said_no_pay_dates = True
            detail = "this dividend has no pay date, so it is paid at once, as any later one without will be"
            self.ledger.notice(action.asset, "no pay date", detail)

    def _split_order(self, action: Split, column: int) -> None:
        sheet = self.sheet
        ordered = sheet.item(FIXED, column)
        sheet[FIXED, column] = Fraction(ordered) * action.ratio
        if self.whole_shares and ordered and abs(sheet[FIXED, column]) < 1:
            detail = f"the split leaves less than one share of an order for {ordered:g}"
            self.ledger.notice(action.asset, "order cancelled", detail)

    def _receive(self, action: Spinoff | Merger, column: int, held: float, kind: str) -> None:
        """Shares of another asset. Their worth counts as taken out of the one and put into the other."""
        sheet, other = self.sheet, self.column(action.other)
        sheet[PRICE, other] = sheet[PRICE, other] or action.other_price
        if held:
            worth = held * action.ratio * sheet[PRICE, other]
            sheet[FLOW, column] += worth
            sheet[FLOW, other] -= worth
            self._move_shares(other, kind, self._less_fraction(other, held, action.ratio), 0.0)
            if not worth:
                self.ledger.notice(action.other, "stale price", f"received in a {kind}, and worth 0 until it trades")

    def _end(self, action: Merger | Delisting, column: int, held: float) -> None:
        sheet, kind = self.sheet, "merger" if isinstance(action, Merger) else "delist"
        if abs(weight := sheet.item(TARGET, column)) > 0:
            self.ledger.notice(action.asset, "ended", f"its weight of {weight:.4g} stays in cash after the {kind}")
        sheet[TARGET, column] = np.nan
        if isinstance(action, Merger) and action.ratio:
            self._receive(action, column, held, kind)
        if not held:
            return
        amount = sheet.item(PRICE, column) if action.amount is None else action.amount
        if action.amount is None:
            self.ledger.notice(action.asset, "assumed delisting", f"no terms: paid its last price, {amount:.6g}")
        self._move_shares(column, kind, 0.0, held)
        if amount or kind == "delist":
            self._move_cash(column, kind, held * amount)

    def _less_fraction(self, column: int, held: float, ratio: Fraction) -> float:
        """`held * ratio`, exactly. With whole shares the fraction is paid out, or by a short paid in."""
        exact, price = Fraction(held) * ratio, self.sheet.item(PRICE, column)
        if not self.whole_shares or not price:
            return float(exact)
        if fraction := exact - int(exact):
            self._move_cash(column, "fraction", fraction * price)
        return float(int(exact))

    def _move_shares(self, column: int, kind: str, received: float, given: float) -> None:
        if received != given:
            self.sheet[SHARES, column] = self.sheet[SHARES, column] - given + received
            self.ledger.share_flow(int(self.assets[column]), kind, received - given)

    def _move_cash(self, column: int, kind: str, amount: float) -> None:
        self.cash += amount
        self.sheet[FLOW, column] += amount
        self.ledger.cash_flow(int(self.assets[column]), kind, amount)
