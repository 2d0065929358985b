"""Give accounts that were opened under format 1 a stored market, and the records that corrections need."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nextopen.market.dataset import BarTable, Dataset, Text, epoch_day_of
from nextopen.market.market import Market
from nextopen.market.tables import concatenate
from nextopen.paper.feed import LEARNT_CLOSURES
from nextopen.paper.state import OWN, AccountState, RecordedOrders, encode_books, members_of
from nextopen.storage.accounts import AccountRecord, read_state
from nextopen.storage.database import Database
from nextopen.storage.markets import StoredMarket
from nextopen.storage.paper import Checkpoint, StoredAccount

# The notices that a broker wrote in format 1, which did not mark them as such.
_BROKERS_KINDS = (
    "assumed delisting", "ended", "insolvent", "no open", "no pay date", "order cancelled", "shrunk", "stale price",
    "volume cap",
)  # fmt: skip
UPGRADE = "the books were worked out again after an upgrade, from the recorded decisions and today's data"


def first_copy(database: Database, records: Sequence[AccountRecord], dataset: Dataset) -> Dataset:
    """The feed's data with what these accounts remember of it: ids, closures, and holdings that it has lost."""
    bars, ids, closures, lost = dataset.bars, [], set(), {}
    for record in records:
        books = AccountState.decode(read_state(database.driver, record.run.id)).run.books
        ids += books.assets.ids
        closures |= set(json.loads(record.calendar)["closures"])
        present = bars.symbol.take(bars.date <= np.datetime64(books.date)).used_names()
        keys, symbols = books.assets.ids, books.assets.symbols
        place_of = {number: place for place, number in enumerate(books.assets.numbers.tolist())}
        positions = books.broker["positions"]
        for asset, shares, price in zip(positions["asset"], positions["shares"], positions["price"], strict=True):
            if shares and price and symbols[place_of[asset]] not in present:
                lost[books.date, keys[place_of[asset]], symbols[place_of[asset]]] = price
    if lost:
        dates, lost_keys, lost_symbols = zip(*lost, strict=True)
        closes, own_ids = np.array(list(lost.values())), bars.id and Text.of(lost_keys)
        last_bars = BarTable(np.array(dates, "datetime64[D]"), Text.of(lost_symbols), None, closes, id=own_ids)
        bars = concatenate([bars, last_bars])
    extra = dataset.about.extra | {LEARNT_CLOSURES: sorted(closures - set(dataset.about.closures))}
    return replace(dataset, bars=bars, about=replace(dataset.about, ids=tuple(ids), extra=extra))


def adopt(database: Database, record: AccountRecord, place: StoredMarket, market: Market) -> None:
    """Call this inside a transaction. If the market has the account's whole past, all of it can be corrected."""
    stored = StoredAccount(database.driver, record.run.id)
    state = AccountState.decode(read_state(database.driver, record.run.id))
    first, last = epoch_day_of(record.run.first_day), epoch_day_of(record.last_day)
    stored.add_checkpoints(Checkpoint(name, last, encode_books(m.books)) for name, m in members_of(state.run).items())
    stored.move_to(place.id)
    orders = _recorded_orders(database, record, state)
    if market.epoch_days[0] <= first and all(_is_listed(market, date, order) for date, order in orders.items()):
        for date, order in orders.items():
            stored.add_orders(epoch_day_of(date), order.encode())
        stored.add_checkpoints([Checkpoint(OWN, first - 1, None)])
        stored.claim_for_broker(_BROKERS_KINDS, first)
        place.add_revisions([(record.run.first_day, "", UPGRADE)])


def _recorded_orders(database: Database, record: AccountRecord, state: AccountState) -> dict[str, RecordedOrders]:
    """Format 1 showed a holding that `band` left alone as a target. It is known by having had no order next day."""
    driver, name, books = database.driver, record.run.run, state.run.books
    dates = [date for (date,) in driver.execute("SELECT date FROM equity WHERE run = ? ORDER BY date", [name])]
    eve_of = dict(zip(dates[1:], dates, strict=False))
    tried = """SELECT date, asset FROM fills WHERE run = :run UNION
               SELECT date, asset FROM notices WHERE run = :run AND kind IN ('no open', 'volume cap', 'ended')"""
    has_band = json.loads(record.run.parameters).get("band")
    ordered = {(eve_of.get(date), key) for date, key in (driver.execute(tried, {"run": name}) if has_band else ())}
    waiting = books.broker["positions"]["asset"][~np.isnan(books.broker["positions"]["target_weight"])]
    ordered |= {
        (books.date, key) for key, n in zip(books.assets.ids, books.assets.numbers, strict=True) if n in waiting
    }

    rows = defaultdict(list)
    for date, key, symbol, weight in driver.execute(
        "SELECT date, asset, symbol, weight FROM targets WHERE run = ?", [name]
    ):
        rows[date].append((key, symbol, np.nan if has_band and (date, key) not in ordered else weight))
    columns = {date: list(zip(*own, strict=True)) for date, own in rows.items()}
    return {
        date: RecordedOrders(list(ids), list(symbols), {OWN: np.array(w)})
        for date, (ids, symbols, w) in columns.items()
    }


def _is_listed(market: Market, date: str, orders: RecordedOrders) -> bool:
    day, assets = market.last_day_by(date), market.assets
    found = [market.find(key, symbol, day) for key, symbol in zip(orders.ids, orders.symbols, strict=True)]
    return all(asset is not None and assets.first[asset] <= day for asset in found)
