"""Tomorrow's orders, from a trial open of the account's own broker at the last closing prices."""

from __future__ import annotations

import datetime
import json
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nextopen.brokers.base import Conditions
from nextopen.deposits import dated_deposits
from nextopen.engine.journal import FullJournal
from nextopen.market.calendar import Session, next_session
from nextopen.market.dataset import About
from nextopen.market.events import Morning, Opening, Roster
from nextopen.paper.account import broker_class_of, settings_of
from nextopen.paper.places import Places
from nextopen.paper.state import AccountState
from nextopen.settings import Settings
from nextopen.storage.accounts import AccountRecord, read_accounts, read_deposits, read_state
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.paper import load_calendars
from nextopen.storage.reader import reading

if TYPE_CHECKING:
    import pandas as pd


class OrderRow(NamedTuple):
    """One row of `paper orders`."""

    run: str
    decided: str
    symbol: str
    weight: float
    held: float
    order: float
    price: float
    value: float


class Preview(NamedTuple):
    """What the trial open did."""

    orders: list[OrderRow]
    deposit: float  # Negative for a withdrawal.


def order_rows(names: str | Sequence[str] | None, db: Path | str) -> list[OrderRow]:
    with reading(db) as connection:
        records = [record for record in read_accounts(connection, names) if record.is_open]
        return [row for record in records for row in preview(connection, record, db).orders]


def next_open(record: AccountRecord) -> Session:
    """The session at whose open the account's last decision is filled."""
    return next_session(About(**json.loads(record.calendar)), datetime.date.fromisoformat(record.last_day))


def _next_deposit(connection: sqlite3.Connection, record: AccountRecord, settings: Settings) -> float:
    if not (recorded := read_deposits(connection, record.run.id)) and not settings.deposits:
        return 0.0  # The calendar is slow to load, so ask it only when the answer matters.
    load_calendars(connection)
    tomorrow = str(next_open(record).date)
    dated = dated_deposits(settings.deposits, record.last_day, tomorrow, recorded)
    return sum(amount for date, amount in dated.items() if record.last_day < date <= tomorrow)


def preview(connection: sqlite3.Connection, record: AccountRecord, db: Path | str) -> Preview:
    state, journal = AccountState.decode(read_state(connection, record.run.id)), FullJournal(keep_targets=False)
    settings = settings_of(record)
    books, quotes = state.run.books, state.quotes
    symbols = dict(zip(books.assets.numbers.tolist(), books.assets.symbols, strict=True))
    broker = broker_class_of(record, Places.of(record, db))(settings, journal)
    broker.load_state(books.broker, {number: number for number in symbols})
    weights, held = broker.open_orders(), {int(asset): shares for asset, shares, _ in broker.positions().tolist()}

    tomorrow = np.busday_offset(np.datetime64(books.date), 1, roll="backward").astype(np.int64)
    listed = Roster(quotes.assets, tuple(symbols[asset] for asset in quotes.assets.tolist()), quotes.assets)
    # No interest accrues before the close, so the rates do not matter.
    broker.set_conditions(Conditions(_next_deposit(connection, record, settings), 0.0, 0.0, quotes.illiquidity, {}))
    broker.before_open(Morning(int(tomorrow), listed, []))
    broker.at_open(Opening(np.where(quotes.closes > 0, quotes.closes, np.nan), quotes.usual_volume.astype(np.float32)))
    trades = {int(row[0]): row[1] for _, fills in journal.blocks["fills"] for row in fills.tolist()}

    closes, rows = dict(zip(quotes.assets.tolist(), quotes.closes.tolist(), strict=True)), []
    for asset in weights.keys() | trades.keys():
        order, price = trades.get(asset, 0.0), closes[asset]
        sizes = weights.get(asset, np.nan), held.get(asset, 0.0), order, price, order * price
        rows.append(OrderRow(record.run.run, record.last_day, symbols[asset], *sizes))
    transfer = broker.todays_transfer()
    return Preview(sorted(rows, key=lambda row: (row.order >= 0, row.symbol)), transfer.amount if transfer else 0.0)


def orders(names: str | Sequence[str] | None = None, db: Path | str = DEFAULT_PATH) -> pd.DataFrame:
    """Tomorrow's target weights, and the shares to trade if every asset opens at its last close. Sells come first."""
    import pandas as pd

    return pd.DataFrame(order_rows(names, db), columns=list(OrderRow._fields))
