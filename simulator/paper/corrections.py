"""When the data about a booked day has changed, work the books out again and record what that did."""

from __future__ import annotations

import datetime
from dataclasses import fields, replace
from operator import attrgetter

import numpy as np
from sqlalchemy import Connection

from nextopen.brokers.simulated import SimulatedBroker
from nextopen.engine.agent_run import shadow_settings
from nextopen.engine.journal import FullJournal, Journal
from nextopen.market.dataset import Floats, date_of, epoch_day_of
from nextopen.market.series import rate_name
from nextopen.paper.account import PaperAccount
from nextopen.paper.clock import stamp
from nextopen.paper.feed import SERIES
from nextopen.paper.rebooking import RecordedRun
from nextopen.paper.state import OWN, Quotes, RecordedOrders, members_of
from nextopen.storage.accounts import Correction
from nextopen.storage.batches import EQUITY_COLUMNS, Batch, as_matrix
from nextopen.storage.markets import StoredRevision
from nextopen.storage.runs import Standing

HALF_A_CENT = 0.005
CAUSES_SHOWN = 3
_EQUITY, _CASH, _BENCHMARK = (1 + EQUITY_COLUMNS.index(name) for name in ("equity", "cash", "benchmark"))


def correct(account: PaperAccount, now: datetime.datetime) -> Correction | None:
    """Bring an account's books up to the stored market's revisions, in one transaction."""
    stored, last_decided = account.stored, account.stored.last_decision_day()
    if not (unseen := account.stored_market.revisions(after=account.record.revision_seen)):
        return None
    revisions = sorted((item for item in unseen if epoch_day_of(item.date) <= last_decided), key=attrgetter("date"))
    revisions = [item for item in revisions if not item.symbol.startswith(SERIES) or item.symbol in _rates(account)]
    rerun = _Rerun(account, revisions, last_decided) if revisions else None
    with account.transaction() as connection:
        stored.update(revision_seen=unseen[-1].id)
        has_days = rerun and rerun.own.journal.day >= 0  # The data may have lost every day of the account.
        correction = rerun.store(connection, now) if rerun and has_days else None
    account.reload()
    return correction


def _rates(account: PaperAccount) -> set[str]:
    """The series that the account's interest follows, as revisions name them."""
    rates = account.settings.cash_rate, account.settings.debt_rate
    return {SERIES + rate_name(rate, account.market.series.names) for rate in rates if isinstance(rate, str)}


class _Rerun:
    """The books of an account and its shadows, worked out again in memory from before the first revision."""

    def __init__(self, account: PaperAccount, revisions: list[StoredRevision], last_decided: int) -> None:
        self.account, self.revisions = account, revisions
        stored, market, members = account.stored, account.market, members_of(account.state.run)
        self.starts = {name: stored.checkpoint_before(name, epoch_day_of(revisions[0].date)) for name in members}
        since = min(checkpoint.day for checkpoint in self.starts.values())
        self.orders = {day: RecordedOrders.decode(data) for day, data in stored.orders_after(since)}
        self.runs, conditions = {}, account.conditions()
        for name, member in members.items():
            journal = FullJournal(keep_targets=False) if name == OWN else Journal()
            broker = account.broker_class if name == OWN else SimulatedBroker
            settings = shadow_settings(account.settings, member.pays_costs)
            run = self.runs[name] = RecordedRun(name, self.orders, settings, journal, broker)
            run.follow(conditions)
            books = run.rerun(market, self.starts[name], market.last_day_by(date_of(last_decided)))
            member.books = books or member.books
        self.own = self.runs[OWN]

    def store(self, connection: Connection, now: datetime.datetime) -> Correction | None:
        """Replace the rows that may differ. It is a correction only if equity, cash or the shares held now do."""
        account, stored = self.account, self.account.stored
        relevant = _relevant(self.revisions, account, self.orders)
        equity_before, shares_before = stored.last_equity(), stored.last_quantities()
        widest_gap = self._replace_books(connection, relevant)
        for name, run in self.runs.items():
            stored.drop_checkpoints_after(name, self.starts[name].day)
            stored.add_checkpoints(run.checkpoints)
        account.state.quotes = Quotes.of(account.market, self.own.journal.day, account.settings)
        stored.update(state=account.state.encode())

        equity, shares = stored.last_equity(), stored.last_quantities()
        same_money = max(widest_gap, abs(equity - equity_before)) < HALF_A_CENT
        if same_money and len(shares) == len(shares_before) and np.allclose(shares, shares_before, rtol=1e-9, atol=0):
            return None
        correction = _described(relevant or self.revisions, account, now, equity_before, equity)
        stored.add_correction(correction)
        return correction

    def _replace_books(self, connection: Connection, relevant: list[StoredRevision]) -> float:
        """Write the rows from the first day that differs. Returns the largest change to any day's equity or cash."""
        account, stored, first = self.account, self.account.stored, self.starts[OWN].day + 1
        old, new = stored.equity_from(first), _equity_rows(self.own, account)
        unshared_days = np.setxor1d(old[:, 0], new[:, 0])
        old, new = old[~np.isin(old[:, 0], unshared_days)], new[~np.isin(new[:, 0], unshared_days)]
        differs = (old != new) & ~(np.isnan(old) & np.isnan(new))
        # Share counts and symbols can change while every figure of equity stays the same.
        revised_days = [epoch_day_of(item.date) for item in relevant if item.date <= account.record.last_day]
        if changed_days := [*unshared_days, *new[differs[:, :_BENCHMARK].any(axis=1), 0], *revised_days]:
            first = max(first, int(min(changed_days)))
            stored.drop_books_from(first)
            account.database.write(connection, stored.id, _batch_from(first, self.own, account))
        stored.set_benchmark((row[_BENCHMARK], int(row[0])) for row in new[differs[:, _BENCHMARK]].tolist())
        return float(abs(old - new)[:, [_EQUITY, _CASH]].max(initial=0))


def _equity_rows(run: RecordedRun, account: PaperAccount) -> Floats:
    """In the form of `StoredAccount.equity_from`."""
    if not run.journal.rows["equity"]:
        return np.empty((0, 1 + len(EQUITY_COLUMNS)))
    rows = as_matrix(run.journal.rows["equity"])
    rows[:, 0] = account.market.dates.view(np.int64)[rows[:, 0].astype(np.int64)]
    return rows


def _relevant(
    revisions: list[StoredRevision], account: PaperAccount, orders: dict[int, RecordedOrders]
) -> list[StoredRevision]:
    """Those that are about a whole day, its rates, or an asset that the account has held or has lately wanted."""
    market, symbols = account.market, {"", *_rates(account)}
    for evening in orders.values():
        if OWN in evening.weights:
            symbols.update(np.array(evening.symbols, object)[np.nan_to_num(evening.weights[OWN]) != 0])
    held = {market.find(key, "", 0) for key in account.stored.assets_ever_held()}
    symbols.update(listing.symbol for listing in market.assets.listings if listing.asset in held)
    return [item for item in revisions if item.symbol in symbols]


def _batch_from(first: int, run: RecordedRun, account: PaperAccount) -> Batch:
    """The rerun's rows from a day since 1970 on."""
    record, market = account.record.run, account.market
    standing = Standing(**{field.name: getattr(record, field.name) for field in fields(Standing)})
    standing = replace(standing, last_day=str(market.dates[run.journal.day]))
    if run.status == "insolvent":
        standing = replace(standing, status="insolvent", message=run.message or record.message)
    elif record.status == "insolvent":
        standing = replace(standing, status="active", message=None)
    return run.journal.drain(market, run.broker, standing).from_day(int(np.searchsorted(market.epoch_days, first)))


def _described(
    revisions: list[StoredRevision], account: PaperAccount, now: datetime.datetime, before: float, after: float
) -> Correction:
    market, first = account.market, revisions[0]
    causes = [f"{item.symbol} on {item.date}: {item.detail}" if item.symbol else item.detail for item in revisions]
    causes = list(dict.fromkeys(causes))
    more = f"; and {len(causes) - CAUSES_SHOWN:,} more changes" if len(causes) > CAUSES_SHOWN else ""
    symbols = {item.symbol for item in revisions if item.symbol and not item.symbol.startswith(SERIES)}
    symbol = symbols.pop() if len(symbols) == 1 else None
    day = market.last_day_by(first.date)
    owners = [listing.asset for listing in market.assets.by_symbol.get(symbol or "", ()) if listing.start <= day]
    asset = market.assets.keys[owners[-1]] if owners else None
    date = max(first.date, account.record.run.first_day)
    return Correction(stamp(now), date, symbol, asset, "; ".join(causes[:CAUSES_SHOWN]) + more, before, after)
