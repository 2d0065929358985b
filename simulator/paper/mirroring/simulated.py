"""The simulated side of a mirror: how the account stands, and whether its decision may be sent."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from nextopen.brokers.base import ONE_CENT
from nextopen.feeds.quality import suspect_bars
from nextopen.market.market import Market
from nextopen.paper.account import settings_of
from nextopen.paper.mirroring.planning import SimulatedAccount
from nextopen.paper.preview import Preview, next_open, preview
from nextopen.paper.state import AccountState
from nextopen.storage.accounts import AccountRecord, last_job, read_state
from nextopen.storage.markets import StoredMarket
from nextopen.storage.mirrors import StoredMirror


def read_simulated(connection: sqlite3.Connection, record: AccountRecord, db: Path | str) -> SimulatedAccount:
    saved, settings = read_state(connection, record.run.id), settings_of(record)
    state = AccountState.decode(saved)
    symbols = dict(zip(state.run.books.assets.numbers.tolist(), state.run.books.assets.symbols, strict=True))
    quotes = zip(state.quotes.assets.tolist(), state.quotes.closes.tolist(), strict=True)
    closes = {symbols[asset]: close if close > 0 else 0.0 for asset, close in quotes}
    equity, shares = StoredMirror(connection, record.run.id).simulated_on(record.last_day)
    orders, deposit = preview(connection, record, db) if record.is_open else Preview([], 0.0)
    # Sales for a withdrawal have no weight, and a user's broker may not tell its own. The trial open shows them.
    equity_then = max(equity + deposit, ONE_CENT)
    targets = {
        row.symbol: (row.held + row.order) * row.price / equity_then if math.isnan(row.weight) else row.weight
        for row in orders
    }
    closes = dict.fromkeys(shares, 0.0) | closes
    session = str(next_open(record).date)
    min_trade = max(settings.min_trade, settings.min_fee)
    return SimulatedAccount(
        record.last_day, session, equity, shares, closes, targets, settings.whole_shares, min_trade, deposit
    )


def read_market(connection: sqlite3.Connection, record: AccountRecord) -> Market:
    dataset = StoredMarket(connection, record.run.dataset_id).read()
    return Market(dataset, settings_of(record).market_rules, growing=True)


def doubt_about(
    connection: sqlite3.Connection, record: AccountRecord, simulated: SimulatedAccount, accepted: Collection[str]
) -> str:
    """Why the data behind the last decision cannot be trusted; empty if it can."""
    job = last_job(connection, record.run.run)
    if not record.run.dataset_id or (job and job.outcome not in ("booked", "up to date")):
        return f"the last `nextopen paper run` left the account {job.outcome if job else 'behind'}"
    if record.last_day in accepted:
        return ""
    market = read_market(connection, record)
    day = market.last_day_by(record.last_day)
    listed, vouched = market.listed(day), StoredMirror(connection, record.run.id).accepted_suspects(record.last_day)
    watched = np.isin(listed.symbols, list({*simulated.shares, *simulated.targets} - vouched))
    for bar in suspect_bars(market, day, listed.assets[watched]):
        advice = f"`nextopen paper run --accept {record.last_day}` sends them as they are"
        return f"{market.assets.symbol_on(bar.asset, day)} looks wrong ({bar.detail}); {advice}"
    return ""


def store_holdings(
    stored: StoredMirror, simulated: SimulatedAccount, equity: float, positions: Mapping[str, float]
) -> None:
    rows = (
        (
            simulated.decided,
            symbol,
            positions.get(symbol, 0.0),
            simulated.shares.get(symbol, 0.0),
            simulated.closes.get(symbol),
        )
        for symbol in {*positions, *simulated.shares}
    )
    stored.set_holdings(simulated.decided, equity, rows)
