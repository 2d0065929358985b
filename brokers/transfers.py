"""Money that the owner puts into a simulated account, or takes out of it."""

from __future__ import annotations

import numpy as np

from nextopen.brokers.base import ONE_CENT, Transfer
from nextopen.brokers.costs import ROUNDING
from nextopen.brokers.execution import Funds, least_cash
from nextopen.brokers.holdings import Holdings
from nextopen.brokers.positions import REBALANCE
from nextopen.market.dataset import Floats


class Transfers:
    """A deposit comes before the open's trading. A withdrawal goes after it, as far as the cash then allows."""

    def __init__(self, holdings: Holdings) -> None:
        self._holdings = holdings
        self.due = 0.0  # To come at the next open or, if negative, still to be paid out.
        self.today: Transfer | None = None

    def before_trading(self, funds: Funds, opens: Floats, is_first_day: bool) -> Funds:
        """Take a deposit in, or make room for a withdrawal. A deposit does not save an account that is ruined."""
        equity, positions = self._equity_at(opens), self._holdings.positions
        if equity < ONE_CENT and not is_first_day:
            return funds
        if self.due > 0:
            self._book(self.due, equity)
            return funds._replace(cash=self._holdings.cash)
        has_new_target = ((positions["reason"] == REBALANCE) & ~np.isnan(positions["target_weight"])).any()
        if funds.cash < 0 and not has_new_target:  # A debt shrinks with the account, so its leverage stays the same.
            funds = funds._replace(invested=1 - funds.cash / equity)
        elif not has_new_target:
            funds = funds._replace(invested=1.0)
        return funds._replace(withdrawal=-self.due)

    def after_trading(self, funds: Funds, opens: Floats, equity_before: float) -> bool:
        """Pay the withdrawal out. Returns whether it has emptied the account."""
        holdings, wanted, equity = self._holdings, funds.withdrawal, self._equity_at(opens)
        spare = min(holdings.cash - least_cash(funds.invested, max(equity_before - wanted, 0.0)), equity)
        is_covered = spare >= wanted - 2 * ROUNDING * equity_before
        if is_covered or spare >= ONE_CENT:
            self._book(-wanted if is_covered else -spare, equity)
        if self.today and equity + self.today.amount < ONE_CENT:
            return True
        if not is_covered:
            detail = f"{-self.due:,.2f} of a withdrawal could not be raised today, and waits"
            holdings.ledger.notice(-1, "withdrawal", detail)
        return False

    def _equity_at(self, opens: Floats) -> float:
        holdings, positions = self._holdings, self._holdings.positions
        values = positions["shares"] * np.where(np.isnan(opens), positions["price"], opens)
        return holdings.cash + holdings.receivable + float(values.sum())

    def _book(self, amount: float, equity_before: float) -> None:
        self._holdings.cash += amount
        self._holdings.ledger.cash_flow(-1, "deposit", amount)
        self.due, self.today = self.due - amount, Transfer(amount, equity_before)
