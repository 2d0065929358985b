"""The page's first section: how each live paper account stands."""

from __future__ import annotations

import datetime
import math
import sqlite3
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nextopen.analysis.curves import equity_curve
from nextopen.paper.overview import AccountStatus, statuses
from nextopen.storage.accounts import read_accounts
from nextopen.storage.queries import FillRow, RunQueries
from nextopen.storage.stores import DatabaseStore, Store
from nextopen.support.errors import NextopenError

if TYPE_CHECKING:
    from nextopen.paper.preview import OrderRow


@dataclass(frozen=True)
class AccountCard:
    """What its owner needs to know of an account this evening."""

    position: int  # Its place among the page's runs.
    standing: AccountStatus
    days_old: int  # Calendar days since its last day.
    day_return: float
    orders: list[OrderRow] | str  # Or why they are not shown.
    fills: list[FillRow]


def live_names(connection: sqlite3.Connection) -> list[str]:
    """The paper accounts that have not been stopped."""
    return [account.run.run for account in read_accounts(connection) if account.follows_feed]


def live_accounts(store: Store, connection: sqlite3.Connection, today: datetime.date) -> list[AccountCard]:
    """Those with a problem come first."""
    live = {name: store.names.index(name) for name in live_names(connection) if name in store.names}
    if not live or not isinstance(store, DatabaseStore):
        return []
    accounts = []
    for standing in statuses(list(live), store.path):
        position, fills = live[standing.run], RunQueries(connection, standing.run).latest_fills()
        wealth = equity_curve(store, position)["wealth"]
        day_return = wealth[-1] / wealth[-2] - 1 if len(wealth) > 1 else math.nan
        days_old = (today - datetime.date.fromisoformat(standing.last_day)).days
        orders = _orders(store, position, connection)
        accounts.append(AccountCard(position, standing, days_old, day_return, orders, fills))
    return sorted(accounts, key=lambda account: not account.standing.problems)


def _orders(store: DatabaseStore, position: int, connection: sqlite3.Connection) -> list[OrderRow] | str:
    from nextopen.paper.preview import order_rows  # It loads the broker, which a page of replays can do without.

    [account] = read_accounts(connection, store.names[position])
    if account.broker_reference:  # Writing a report runs none of the user's code.
        return "This account has a broker of your own, so ask `nextopen paper orders` for them."
    try:
        return order_rows(account.run.run, store.path)
    except NextopenError as error:
        return f"They cannot be worked out: {error}."
