"""The page's first section: how each live paper account stands."""

from __future__ import annotations

import math
import sqlite3
from dataclasses import dataclass
from typing import Any

from nextopen.storage.queries import FillRow, RunQueries
from nextopen.storage.runs import RunRecord
from nextopen.storage.stores import DatabaseStore, Store


@dataclass(frozen=True)
class LiveAccount:
    """What its owner needs to know of an account this evening."""

    position: int  # Its place among the page's runs.
    standing: Any
    day_return: float
    orders: list[Any]
    fills: list[FillRow]


def is_live(run: RunRecord) -> bool:
    return run.mode == "paper" and run.status != "stopped"


def live_accounts(store: Store, connection: sqlite3.Connection) -> list[LiveAccount]:
    """Those with a problem come first."""
    live = {run.run: position for position, run in enumerate(store.runs) if is_live(run)}
    if not live or not isinstance(store, DatabaseStore):
        return []
    from nextopen.paper.overview import order_rows, status_rows

    accounts = []
    for standing in status_rows(list(live), store.path):
        name = standing["run"]
        equity = store.columns("equity", live[name])["equity"]
        day_return = equity[-1] / equity[-2] - 1 if len(equity) > 1 else math.nan
        keys = ("run", "decided", "symbol", "weight", "held", "order", "price", "value")
        orders = [dict(zip(keys, row, strict=True)) for row in order_rows(name, store.path)]
        standing |= {"total_return": standing["return"], "corrections": []}
        accounts.append(
            LiveAccount(live[name], standing, day_return, orders, RunQueries(connection, name).latest_fills())
        )
    return sorted(accounts, key=lambda account: not account.standing["problems"])
