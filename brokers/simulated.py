"""The broker that fills at the next open."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nextopen.brokers import execution
from nextopen.brokers.base import COSTS_BY_SIZE, ONE_CENT, RATES, Broker, Conditions, Ledger, Statement, Terms, Transfer
from nextopen.brokers.costs import ROUNDING, pack
from nextopen.brokers.execution import Funds
from nextopen.brokers.holdings import Holdings, UnpaidDividend
from nextopen.brokers.positions import INDEX_EXIT, PER_SHARE, POSITION, RETRY, empty_positions
from nextopen.brokers.transfers import Transfers
from nextopen.market.dataset import Floats, Ints
from nextopen.market.events import (
    FILL_REASONS,
    Bars,
    Delisting,
    Entries,
    Merger,
    Morning,
    Opening,
    Roster,
    Spinoff,
)
from nextopen.support.models import StoredModel

NOTABLE_SHRINK = 0.995  # Unpaid dividends shrink targets a little on most days, which needs no notice.
MANY_CAPPED = 10  # Beyond this many in a day, capped orders share one notice.


class SimulatedState(StoredModel):
    """A simulated broker between a close and the next open."""

    known: np.ndarray
    positions: dict[str, np.ndarray]  # A column for each field of POSITION.
    universe: np.ndarray
    unpaid: list[tuple[int, int, float]]
    epoch_day: int
    cash: float
    equity: float
    solvent: bool
    invested: float
    sized_equity: float
    financing: float
    said_no_pay_dates: bool
    transfer_due: float = 0.0


class SimulatedBroker(Broker):
    """Fills market orders at the next open, and books corporate actions."""

    honours = frozenset({*COSTS_BY_SIZE, *RATES, "deposits", "holdings"})

    def __init__(self, terms: Terms, ledger: Ledger) -> None:
        super().__init__(terms, ledger)
        self.holdings = Holdings(terms.cash, terms.whole_shares, ledger)
        self.equity, self.solvent = terms.cash, True
        self._opened = False
        self._elapsed = 0  # Calendar days since the previous trading day.
        self._invested, self._sized_equity = 0.0, math.nan  # See `Funds`.
        self._financing = 0.0  # Interest less borrow fees, since the first day.
        self._universe: Ints = self.holdings.assets
        self._universe_places: Ints | None = None  # Where each of those is in `holdings.positions`.
        self._fills = np.empty((0, 6))
        # The terms are read once, to keep pydantic off the path of each day.
        self._order_terms, self._slippage = pack(terms), terms.slippage_bps / 10_000
        self._size_at_close = terms.size_at == "close"
        self._accrues = bool(terms.borrow_fee or terms.cash_rate or terms.debt_rate)
        self._has_fees_by_size = bool(terms.costs_by_size) and not terms.impact
        self._transfers = Transfers(self.holdings)
        # `set_conditions` replaces these.
        self._rates = [0.0 if isinstance(rate, str) else rate for rate in (terms.cash_rate, terms.debt_rate)]
        self._illiquidity: Floats | None = None
        self._opening_shares: Mapping[int, float] = {}

    def set_conditions(self, conditions: Conditions) -> None:
        deposit, self._rates[0], self._rates[1], self._illiquidity, self._opening_shares = conditions
        self._transfers.due += deposit
        self._transfers.today = None

    def todays_transfer(self) -> Transfer | None:
        return self._transfers.today

    def before_open(self, morning: Morning) -> None:
        holdings = self.holdings
        self._elapsed, holdings.epoch_day = morning.day - holdings.epoch_day if self._opened else 0, morning.day
        if not self._opened:
            self._opened = True
            if holdings.cash:
                self.ledger.cash_flow(-1, "deposit", holdings.cash)
        if morning.roster.assets is not holdings.assets:
            holdings.align(morning.roster.assets)
            self._universe_places, self._fills = None, np.empty((len(holdings.assets), 6))
        if self._has_fees_by_size:
            self._illiquidity = np.zeros(len(holdings.assets), np.float32)
        for action in morning.actions:
            holdings.apply(action)
            if isinstance(action, (Spinoff, Merger)):
                self._dispose_of_outsider(action)
        for asset in morning.newcomers:
            if (position := holdings.position(asset))["reason"] == INDEX_EXIT:
                position["target_weight"] = np.nan
        if holdings.unpaid:
            holdings.pay_dividends()

    def at_open(self, opening: Opening) -> None:
        holdings = self.holdings
        funds = holdings.cash, holdings.receivable, self._invested, self._sized_equity, float(holdings.epoch_day), 0.0
        # Shares that are owned at the start come at the first close, so a withdrawal must wait until they can be sold.
        if self._transfers.due and not (self._opening_shares and self._transfers.due < 0):
            funds = (*self._transfers.before_trading(Funds(*funds), opening.prices, is_first_day=not self._elapsed),)
        market = opening.prices, opening.usual_volume, self._illiquidity
        outcome = execution.trade(holdings.positions, *market, funds, self._order_terms, self._fills)
        trading = self._trading = execution.Trading._make(outcome)
        holdings.cash = trading.cash
        if trading.filled:
            self.ledger.fills(self._fills[: trading.filled])
        if trading.waiting:
            self._explain_missed(opening)
        if trading.unmeasured or trading.dropped:
            self._explain_costs(trading)
        if withdrawal := funds[-1]:
            if self._transfers.after_trading(Funds(*funds), opening.prices, trading.equity_before):
                self._fail(f"a withdrawal of {withdrawal:,.2f} took all that was left")
        elif trading.funded < NOTABLE_SHRINK:
            detail = f"long targets were cut to {trading.funded:.2%}, as there was no more cash"
            self.ledger.notice(-1, "shrunk", detail)
        if trading.equity_before < ONE_CENT and not self._opening_shares:
            self._fail(f"equity was {trading.equity_before:,.2f} at the open")

    def at_close(self, bars: Bars) -> Statement:
        holdings, trading = self.holdings, self._trading
        net, gross, largest = execution.mark(holdings.positions, bars.prices)
        if self._opening_shares:
            holdings.open_with(self._opening_shares)
            net, gross, largest = execution.mark(holdings.positions, bars.prices)
        for asset in bars.stale:
            if (position := holdings.position(asset))["shares"]:
                self.ledger.notice(asset, "stale price", f"no close: marked at {position['price']:.6g}")
        if bars.abandoned:
            for asset in bars.abandoned:
                holdings.apply(Delisting(asset, None))
            net, gross, largest = execution.mark(holdings.positions, bars.prices)
        financing = self._accrue(shorts=(gross - net) / 2) if self._accrues else 0.0
        equity = self.equity = holdings.cash + holdings.receivable + net
        if equity < ONE_CENT:
            self._fail(f"equity was {equity:,.2f} at the close")
        scale, traded = 1 / equity if equity > 0 else math.nan, trading.traded
        return Statement._make((
            equity, holdings.cash, holdings.receivable, trading.fees, traded * self._slippage + trading.impact,
            financing, traded, traded / trading.equity_before if traded else 0.0, trading.over_volume, trading.funded,
            net * scale, gross * scale, largest * scale,
        ))  # fmt: skip

    def submit(self, weights: Floats | None, universe: Roster) -> None:
        positions, changed = self.holdings.positions, universe.assets is not self._universe
        if changed:
            self._universe, self._universe_places = universe.assets, None
        if weights is not None:
            self._invested = execution.place(positions, self._places(), weights, self.equity)
            if self._size_at_close:
                self._fix_shares()
        elif changed:
            outside = positions["target_weight"] != 0  # An order to close that is waiting keeps its own reason.
            outside[self._places()] = False
            positions["target_weight"][outside] = positions["target_shares"][outside] = 0.0
            positions["reason"][outside] = INDEX_EXIT

    def weights(self, universe: Roster) -> Floats:
        positions = self.holdings.positions
        return (positions["shares"] * positions["price"])[self._places_of(universe)] / self.equity

    def entries(self, roster: Roster) -> Entries:
        positions, places = self.holdings.positions, self._places_of(roster)
        shares, price, entry_price, income, best_price, opened = (
            positions[name][places] for name in ("shares", "price", *PER_SHARE, "opened")
        )
        side = np.where(shares == 0, np.nan, np.sign(shares))
        with np.errstate(divide="ignore", invalid="ignore"):
            gain, retreat = side * ((price + income) / entry_price - 1), side * (1 - price / best_price)
        return Entries(entry_price * abs(side), opened * abs(side), gain, retreat)

    def explain(self, asset: int, reason: str) -> None:
        self.holdings.position(asset)["reason"] = FILL_REASONS.index(reason)

    def positions(self) -> Floats:
        positions = self.holdings.positions
        return np.array([positions["asset"], positions["shares"], positions["price"]]).T[positions["shares"] != 0]

    def profits(self) -> list[tuple[int, float]]:
        positions = self.holdings.positions
        touched = (positions["net_cash"] != 0) | (positions["shares"] != 0)
        amounts = (positions["net_cash"] + positions["shares"] * positions["price"])[touched]
        financing = [(-1, self._financing)] if self._accrues else []
        return [*financing, *zip(positions["asset"][touched].tolist(), amounts.tolist(), strict=True)]

    def open_orders(self) -> dict[int, float]:
        positions = self.holdings.positions
        weights = positions["target_weight"]
        waiting = ~np.isnan(weights) & ((weights != 0) | (positions["shares"] != 0))
        return dict(zip(positions["asset"][waiting].tolist(), weights[waiting].tolist(), strict=True))

    def save_state(self) -> dict[str, Any]:
        holdings = self.holdings
        return vars(
            SimulatedState(
                known=np.union1d(holdings.assets, [dividend.asset for dividend in holdings.unpaid]).astype(np.int64),
                positions={name: holdings.positions[name].copy() for name in POSITION.names or ()},
                universe=self._universe,
                unpaid=[(dividend.pay_day, dividend.asset, dividend.amount) for dividend in holdings.unpaid],
                epoch_day=holdings.epoch_day,
                cash=holdings.cash,
                equity=self.equity,
                solvent=self.solvent,
                invested=self._invested,
                sized_equity=self._sized_equity,
                financing=self._financing,
                said_no_pay_dates=holdings.said_no_pay_dates,
                transfer_due=self._transfers.due,
            )
        )

    def load_state(self, state: dict[str, Any], numbers: Mapping[int, int]) -> None:
        saved, holdings = SimulatedState(**state), self.holdings
        renumbered = np.array([numbers.get(asset, -1) for asset in saved.positions["asset"].tolist()], np.int64)
        found = renumbered >= 0
        holdings.assets, places = np.unique(renumbered[found], return_inverse=True)
        holdings.positions = empty_positions(holdings.assets)
        is_held = saved.positions["shares"][found] != 0
        for name, column in saved.positions.items():
            if name in ("shares", "net_cash"):  # Two assets may have turned out to be one.
                np.add.at(holdings.positions[name], places, column[found])
            elif name in (*PER_SHARE, "opened"):
                holdings.positions[name][places[is_held]] = column[found][is_held]
            elif name != "asset":
                holdings.positions[name][places] = column[found]
        holdings.unpaid = sorted(UnpaidDividend(day, numbers.get(of, -1), amount) for day, of, amount in saved.unpaid)
        holdings.receivable = math.fsum([dividend.amount for dividend in holdings.unpaid])
        holdings.epoch_day, holdings.cash = saved.epoch_day, saved.cash
        holdings.said_no_pay_dates, self._transfers.due = saved.said_no_pay_dates, saved.transfer_due
        self._universe = np.unique([numbers[asset] for asset in saved.universe.tolist() if asset in numbers])
        self.equity, self.solvent, self._opened = saved.equity, saved.solvent, True
        self._invested, self._sized_equity, self._financing = saved.invested, saved.sized_equity, saved.financing

    def _places(self) -> Ints:
        if self._universe_places is None:
            self._universe_places = self.holdings.assets.searchsorted(self._universe)
        return self._universe_places

    def _places_of(self, roster: Roster) -> Ints:
        return self._places() if roster.assets is self._universe else self.holdings.assets.searchsorted(roster.assets)

    def _dispose_of_outsider(self, action: Spinoff | Merger) -> None:
        if action.other >= 0 and action.other not in self._universe:
            parent, child = self.holdings.position(action.asset), self.holdings.position(action.other)
            # An order to close the parent covers what it has spun off, member or not.
            child["reason"] = parent["reason"] if parent["target_weight"] == 0 else INDEX_EXIT
            child["target_weight"] = child["target_shares"] = 0.0

    def _fix_shares(self) -> None:
        positions = self.holdings.positions
        places = np.flatnonzero(~np.isnan(positions["target_weight"]) & (positions["price"] > 0))
        # Tomorrow's illiquidity is not known to the broker yet, but today's is much the same.
        self._sized_equity = execution.fix_shares(positions, places, self._illiquidity, self.equity, self._order_terms)

    def _explain_costs(self, trading: execution.Trading) -> None:
        if trading.unmeasured:
            detail = f"{trading.unmeasured} of the fills paid no impact, for want of earlier volumes or returns"
            self.ledger.notice(-1, "no impact", detail)
        if trading.dropped:
            detail = f"{trading.dropped} of the sales would bring in less than their fees, for which there is no cash"
            self.ledger.notice(-1, "not sold", detail)

    def _explain_missed(self, opening: Opening) -> None:
        positions = self.holdings.positions
        waiting = np.flatnonzero(~np.isnan(positions["target_weight"]))
        positions["reason"][waiting] = np.maximum(positions["reason"][waiting], RETRY)  # Any other reason stays.
        shut = np.isnan(opening.prices[waiting])
        for position in positions[waiting[shut]]:
            detail = f"the order to a weight of {position['target_weight']:.4g} waits for an opening price"
            self.ledger.notice(int(position["asset"]), "no open", detail)
        capped = positions["asset"][waiting[~shut]].tolist()
        if len(capped) > MANY_CAPPED:
            self.ledger.notice(-1, "volume cap", f"{len(capped)} orders reached the cap; the rest of them waits")
        else:
            for asset in capped:
                self.ledger.notice(asset, "volume cap", "the order reached the cap; the rest of it waits")

    def _accrue(self, shorts: float) -> float:
        """Book interest and borrow fees on closing balances, for the calendar days since the previous close."""
        holdings, terms, years = self.holdings, self.terms, self._elapsed / 365
        interest = holdings.cash * self._rates[0 if holdings.cash > 0 else 1] * years
        interest = interest if abs(holdings.cash) > ROUNDING * self.equity else 0.0
        borrow_fee = -shorts * terms.borrow_fee * years
        for kind, amount in (("interest", interest), ("borrow fee", borrow_fee)):
            if amount:
                holdings.cash += amount
                self._financing += amount
                self.ledger.cash_flow(-1, kind, amount)
        return interest + borrow_fee

    def _fail(self, cause: str) -> None:
        if self.solvent:
            self.solvent = False
            self.ledger.notice(-1, "insolvent", f"{cause}, so the account stops")
