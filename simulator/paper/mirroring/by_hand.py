"""`paper fills`: the fills that a user got by copying an account's orders by hand."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from nextopen.arguments import ReadOptions
from nextopen.feeds.sources import Sources
from nextopen.feeds.statements import Trade, read_trades
from nextopen.market.assets import current_or_next
from nextopen.market.events import Delisting, Merger, Spinoff, Split
from nextopen.market.market import Market
from nextopen.paper.mirroring.planning import letters_of
from nextopen.paper.mirroring.simulated import read_market, read_simulated, store_holdings
from nextopen.storage.accounts import read_accounts
from nextopen.storage.database import Database
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.mirrors import BY_HAND, MirrorFill, MirrorRecord, StoredMirror
from nextopen.storage.reader import reading
from nextopen.support.errors import NextopenError


@dataclass(frozen=True)
class ImportedFills:
    """What `paper fills` made of a file."""

    run: str
    added: int
    known: int  # The fills that had been imported before.
    passed_over: dict[str, int]  # How many rows were left out, by reason.

    def __str__(self) -> str:
        parts = ["added 1 fill" if self.added == 1 else f"added {self.added:,} fills"]
        if self.known:
            parts.append(f"{self.known:,} known already")
        parts += [f"passed over {count:,} {reason}" for reason, count in self.passed_over.items()]
        return f"{self.run}: {'; '.join(parts)}."


def fills(name: str, file: Sources, *, read: ReadOptions | None = None, db: Path | str = DEFAULT_PATH) -> ImportedFills:
    """Put the trades in a broker's export beside an account's simulated fills. Importing them again adds nothing."""
    sheets, others = read_trades(file, read or {})
    with Database(db, create=False) as database:
        [record] = read_accounts(database.driver, name)
        if not record.run.dataset_id:
            raise NextopenError(f"{name} is from an earlier release: run `nextopen paper run` once first")
        found, early, unknown = _recognised(sheets, read_market(database.driver, record), record.run.first_day)
        stored = StoredMirror(database.driver, record.run.id)
        with database.transaction():
            if (mirror := stored.read()) and mirror.is_active:
                advice = f"To go on by hand, run `nextopen paper mirror {shlex.quote(name)} --stop`"
                raise NextopenError(f"{name} gets its fills from {mirror.broker}. {advice}")
            if mirror and mirror.broker != BY_HAND:  # The export has the mirror's own orders too.
                sent = max(stored.last_plan().session, mirror.until or "")
                early += sum(fill.date <= sent for fill in found.values())
                found = {id: fill for id, fill in found.items() if fill.date > sent}
            added = stored.add_fills(found.values())
            if added:
                dates = [fill.date for fill in stored.fills()]
                stored.write(MirrorRecord(BY_HAND, dates[0], dates[-1]))
        compare_holdings(database, name)
    reasons = {
        f"with no trade{_examples(others)}": others.total(),
        "from before the start": early,
        f"in symbols that the data lacks{_examples(unknown)}": unknown.total(),
    }
    return ImportedFills(name, added, len(found) - added, {reason: count for reason, count in reasons.items() if count})


def _recognised(
    sheets: list[list[Trade]], market: Market, first_day: str
) -> tuple[dict[str, MirrorFill], int, Counter[str]]:
    """The fills by id, the number of trades from before the first open, and the number in each unknown symbol."""
    # Some brokers write BRK.B as BRKB.
    ours = {letters_of(symbol).replace(".", ""): symbol for symbol in market.assets.by_symbol}
    ours |= {letters_of(symbol): symbol for symbol in market.assets.by_symbol}
    found, early, unknown = {}, 0, Counter[str]()
    for trades in sheets:
        repeats = Counter[str]()
        for date, given, quantity, price, fee in trades:
            if str(date) <= first_day:
                early += 1
            elif symbol := ours.get(letters_of(given)):
                # Exports seldom have ids. Like fills in one file are told apart by counting them.
                terms = f"{date} {symbol} {quantity:.9g} {price:.9g}"
                repeats[terms] += 1
                id = f"{terms} #{repeats[terms]}"
                found[id] = MirrorFill(id, str(date), symbol, quantity, price, fee)
            else:
                unknown[given] += 1
    return found, early, unknown


def _examples(counts: Counter[str]) -> str:
    words = [word[:30] for word, _ in counts.most_common() if word]
    more = " and others" if len(words) > 5 else ""
    return f" ({', '.join(words[:5])}{more})" if words else ""


def compare_holdings(database: Database, name: str) -> None:
    """Store what the opening holdings and the imported fills come to. The real account is taken to be as large."""
    assert database.path is not None
    with reading(database.path) as connection:
        [record] = read_accounts(connection, name)
        if not (real_fills := StoredMirror(connection, record.run.id).fills()):
            return
        simulated, market = read_simulated(connection, record, database.path), read_market(connection, record)
        opening = "SELECT date, symbol, quantity FROM share_flows WHERE run = ? AND kind = 'opening'"
        owned = [
            MirrorFill("", date, symbol, shares, 0.0, 0.0)
            for date, symbol, shares in connection.execute(opening, [name])
        ]
    positions = _shares_on(market, market.last_day_by(record.last_day), owned + real_fills)
    with database.transaction():
        store_holdings(StoredMirror(database.driver, record.run.id), simulated, simulated.equity, positions)


def _shares_on(market: Market, last: int, real_fills: list[MirrorFill]) -> dict[str, float]:
    """The fills, carried through splits, spin-offs and mergers."""
    by_day, shares = defaultdict(list), defaultdict[int, float](float)
    for fill in real_fills:
        if fill.date <= str(market.dates[last]):
            by_day[market.last_day_by(fill.date)].append(fill)
    for day in range(min(by_day, default=last), last + 1):
        for action in market.actions.on.get(day, ()):
            if isinstance(action, Split):
                shares[action.asset] *= float(action.ratio)
            if isinstance(action, Spinoff | Merger) and action.other >= 0:
                shares[action.other] += shares[action.asset] * float(action.ratio)
            if isinstance(action, Merger | Delisting):
                shares[action.asset] = 0.0
        for fill in by_day[day]:
            if listing := current_or_next(market.assets.by_symbol.get(fill.symbol, []), day):
                shares[listing.asset] += fill.quantity
    return {market.assets.symbol_on(asset, last): held for asset, held in shares.items() if abs(held) > 1e-9}
