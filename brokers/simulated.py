"""The broker that fills at the next open."""

from __future__ import annotations

import heapq
import math
from typing import Any

import numpy as np

from nextopen.brokers import execution
from nextopen.brokers.base import ONE_CENT, Broker, Ledger, Statement, Terms
from nextopen.brokers.execution import FIXED, FLOW, INDEX_EXIT, PRICE, REASON, RETRY, SHARES, TARGET
from nextopen.brokers.holdings import Book
from nextopen.market.dataset import Floats, Ints
from nextopen.market.events import Action, Bars, Delisting, Merger, Morning, Opening, Roster, Spinoff

NOTABLE_SHRINK = 0.995  # unpaid dividends shrink targets a little on most days; `equity.funded` has every factor
_REMEMBERED = ("equity", "solvent", "_invested", "_sized_equity", "_financing")
MANY_CAPPED = 10  # beyond this many in a day, capped orders share one notice


class SimulatedBroker(Broker):
    """Fills market orders at the next open, and books corporate actions."""

    def __init__(self, terms: Terms, ledger: Ledger) -> None:
        super().__init__(terms, ledger)
        self.book = Book(terms.cash, terms.whole_shares, ledger)
        self.equity, self.solvent = terms.cash, True
        self._opened = False
        self._elapsed = 0  # calendar days since the previous trading day
        self._invested = 0.0  # the sum of the last target's weights
        self._sized_equity = math.nan  # what that target was sized on, if at the close
        self._financing = 0.0
        self._universe: Ints = self.book.assets
        self._columns: Ints | None = None  # of the universe in the sheet
        self._fills = np.empty((0, 5))
        # Read once: pydantic stays off the per-day path.
        self._fee, self._slippage = terms.cost_bps / 10_000, terms.slippage_bps / 10_000
        self._execution = (self._fee, self._slippage, terms.whole_shares, terms.min_trade, terms.volume_cap or math.nan)
        self._size_at_close = terms.size_at == "close"
        self._accrues = bool(terms.borrow_fee or terms.cash_rate or terms.debt_rate)

    def before_open(self, morning: Morning) -> None:
        book = self.book
        self._elapsed, book.today = morning.day - book.today if self._opened else 0, morning.day
        if not self._opened:
            self._opened = True
            self.ledger.cash_flow(-1, "deposit", book.cash)
        if morning.roster.assets is not book.assets:
            self._align(morning.roster.assets)
        for action in morning.actions:
            book.apply(action)
            self._dispose_of_outsider(action)
        if book.unpaid:
            book.pay_dividends()

    def at_open(self, opening: Opening) -> None:
        book = self.book
        filled, left, value, book.cash, fees, traded, over_volume, funded = execution.trade(
            book.sheet, book.assets, opening.prices, opening.usual_volume, self._fills,
            book.cash, book.receivable, self._invested, self._sized_equity, *self._execution, ONE_CENT,
        )  # fmt: skip
        self._trading = fees, traded, traded / value if traded else 0.0, over_volume, funded
        if filled:
            self.ledger.fills(self._fills[:filled])
        if left:
            self._explain_missed(opening)
        if funded < NOTABLE_SHRINK:
            self.ledger.notice(-1, "shrunk", f"long targets were cut to {funded:.2%}, as there was no more cash")
        if value < ONE_CENT:
            self._fail(f"equity was {value:,.2f} at the open")

    def at_close(self, bars: Bars) -> Statement:
        book = self.book
        net, gross, largest = execution.mark(book.sheet, bars.prices)
        for asset in bars.stale:
            if book.sheet[SHARES, column := book.column(asset)]:
                self.ledger.notice(asset, "stale price", f"no close: marked at {book.sheet[PRICE, column]:.6g}")
        if bars.abandoned:
            for asset in bars.abandoned:
                book.apply(Delisting(asset, None))
            net, gross, largest = execution.mark(book.sheet, bars.prices)
        financing = self._accrue(shorts=(gross - net) / 2) if self._accrues else 0.0
        equity = self.equity = book.cash + book.receivable + net
        if equity < ONE_CENT:
            self._fail(f"equity was {equity:,.2f} at the close")
        scale = 1 / equity if equity > 0 else math.nan
        fees, traded, turnover, over_volume, funded = self._trading
        return Statement._make((
            equity, book.cash, book.receivable, fees, traded * self._slippage, financing,
            traded, turnover, over_volume, funded, net * scale, gross * scale, largest * scale,
        ))  # fmt: skip

    def submit(self, weights: Floats | None, universe: Roster) -> None:
        sheet, changed = self.book.sheet, universe.assets is not self._universe
        if changed:
            self._universe, self._columns = universe.assets, None
        if weights is not None:
            self._invested = execution.place(sheet, self._universe_columns(), weights, self.equity)
            if self._size_at_close:
                self._fix_shares()
        elif changed:
            outside = np.ones(sheet.shape[1], bool)
            outside[self._universe_columns()] = False
            self._sell_outright(outside)

    def weights(self, universe: Roster) -> Floats:
        book = self.book
        known = universe.assets is self._universe
        columns = self._universe_columns() if known else book.assets.searchsorted(universe.assets)
        return (book.sheet[SHARES] * book.sheet[PRICE])[columns] / self.equity

    def positions(self) -> Floats:
        book = self.book
        return np.array([book.assets, book.sheet[SHARES], book.sheet[PRICE]]).T[book.sheet[SHARES] != 0]

    def profits(self) -> list[tuple[int, float]]:
        sheet = self.book.sheet
        touched = (sheet[FLOW] != 0) | (sheet[SHARES] != 0)
        amounts = (sheet[FLOW] + sheet[SHARES] * sheet[PRICE])[touched]
        financing = [(-1, self._financing)] if self._accrues else []
        return [*financing, *zip(self.book.assets[touched].tolist(), amounts.tolist(), strict=True)]

    def save_state(self) -> dict[str, Any]:
        book = self.book
        return {
            "known": np.union1d(book.assets, [asset for _, asset, _ in book.unpaid]).astype(int),
            "assets": book.assets,
            "universe": self._universe,
            "unpaid": book.unpaid,
            "sheet": book.sheet,
            "book": {name: getattr(book, name) for name in ("cash", "today", "receivable", "said_no_pay_dates")},
            "broker": {name: getattr(self, name) for name in _REMEMBERED},
        }

    def load_state(self, state: dict[str, Any], numbers: dict[int, int]) -> None:
        book = self.book
        vars(book).update(state["book"])
        vars(self).update(state["broker"], _opened=True)
        assets, universe = (np.array([numbers[a] for a in state[key].tolist()], int) for key in ("assets", "universe"))
        order = np.argsort(assets)
        book.assets, book.sheet = assets[order], np.ascontiguousarray(state["sheet"][:, order])
        book.unpaid = [(day, numbers[asset], amount) for day, asset, amount in state["unpaid"]]
        heapq.heapify(book.unpaid)
        self._universe = np.sort(universe)

    def _align(self, assets: Ints) -> None:
        self.book.align(assets)
        self._columns, self._fills = None, np.empty((len(assets), 5))

    def _universe_columns(self) -> Ints:
        if self._columns is None:
            self._columns = self.book.assets.searchsorted(self._universe)
        return self._columns

    def _dispose_of_outsider(self, action: Action) -> None:
        if isinstance(action, Spinoff | Merger) and action.other >= 0 and action.other not in self._universe:
            self._sell_outright(self.book.column(action.other))

    def _sell_outright(self, columns: int | np.ndarray) -> None:
        sheet = self.book.sheet
        sheet[TARGET, columns], sheet[FIXED, columns], sheet[REASON, columns] = 0.0, 0.0, INDEX_EXIT

    def _fix_shares(self) -> None:
        sheet = self.book.sheet
        ordered = ~np.isnan(sheet[TARGET]) & (sheet[PRICE] > 0)
        weights, prices = sheet[TARGET][ordered], sheet[PRICE][ordered]
        held = sheet[SHARES][ordered] * prices
        self._sized_equity = execution.equity_after_costs(weights, held, self.equity, self._fee, self._slippage)
        shares = weights * self._sized_equity / prices
        sheet[FIXED][ordered] = np.trunc(shares * (1 + execution.ROUNDING)) if self.book.whole_shares else shares

    def _explain_missed(self, opening: Opening) -> None:
        sheet, assets = self.book.sheet, self.book.assets
        left = np.flatnonzero(~np.isnan(sheet[TARGET]))
        sheet[REASON, left] = np.maximum(sheet[REASON, left], RETRY)  # an index exit stays one
        shut = np.isnan(opening.prices[left])
        for column in left[shut].tolist():
            detail = f"the order to a weight of {sheet[TARGET, column]:.4g} waits for an opening price"
            self.ledger.notice(int(assets[column]), "no open", detail)
        capped = assets[left[~shut]].tolist()
        if len(capped) > MANY_CAPPED:
            self.ledger.notice(-1, "volume cap", f"{len(capped)} orders reached the cap; the rest of them waits")
        else:
            for asset in capped:
                self.ledger.notice(asset, "volume cap", "the order reached the cap; the rest of it waits")

    def _accrue(self, shorts: float) -> float:
        """On closing balances, for the calendar days since the previous close."""
        book, terms, years = self.book, self.terms, self._elapsed / 365
        interest = book.cash * (terms.cash_rate if book.cash > 0 else terms.debt_rate) * years
        interest = interest if abs(book.cash) > execution.ROUNDING * self.equity else 0.0
        borrow_fee = -shorts * terms.borrow_fee * years
        for kind, amount in (("interest", interest), ("borrow fee", borrow_fee)):
            if amount:
                book.cash += amount
                self._financing += amount
                self.ledger.cash_flow(-1, kind, amount)
        return interest + borrow_fee

    def _fail(self, cause: str) -> None:
        if self.solvent:
            self.solvent = False
            self.ledger.notice(-1, "insolvent", f"{cause}, so the account stops")
