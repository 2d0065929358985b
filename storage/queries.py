"""Small questions about one run, with typed answers. They serve the report and attribution."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from nextopen.market.dataset import epoch_day_of
from nextopen.storage.batches import STILL_OPEN
from nextopen.storage.runs import Holding

_OWN = "run_id = (SELECT id FROM runs WHERE run = :run)"
_OWN_DATA = "dataset_id = (SELECT dataset_id FROM runs WHERE run = :run)"
_TRADES_BETWEEN = f"{_OWN} AND day >= :start AND opened <= :end"  # Those that were open at any time between.


class ProfitRow(NamedTuple):
    """What one asset made. A row without a symbol is interest and borrow fees."""

    symbol: str | None
    asset: str | None
    pnl: float


class FillRow(NamedTuple):
    """One row of `fills`."""

    date: str
    symbol: str
    quantity: float
    price: float
    fee: float
    reason: str


class TradeRow(NamedTuple):
    """One row of `trades`."""

    symbol: str
    side: str
    opened: str
    closed: str | None
    pnl: float
    fees: float


class TradeTotals(NamedTuple):
    """Figures on a run's trades. All but the first are about those that have closed, and None if none has."""

    trades: int
    closed: int
    win_rate: float | None
    mean_win: float | None
    mean_loss: float | None
    mean_days: float | None  # Calendar days from opening to closing.


class NoticeKind(NamedTuple):
    """How often a run had one kind of notice, and the latest of them."""

    kind: str
    times: int
    date: str
    symbol: str | None
    detail: str


@dataclass(frozen=True)
class RunQueries:
    """Asks about the run of one name."""

    connection: sqlite3.Connection
    run: str

    def _ask(self, query: str, **values: Any) -> sqlite3.Cursor:
        return self.connection.execute(query, {"run": self.run, **values})

    def holdings(self, date: str, view: Literal["holdings", "positions"]) -> list[Holding]:
        """The largest first. `positions` has only some dates, but needs neither stored prices nor fills."""
        query = f"""SELECT symbol, quantity, price, value FROM {view} WHERE run = :run AND date = :date
                    ORDER BY abs(value) DESC, symbol"""
        return list(map(Holding._make, self._ask(query, date=date)))

    def trade_totals(self, start: str, end: str) -> TradeTotals:
        query = f"""SELECT count(*), count(pnl), avg(pnl > 0), avg(iif(pnl > 0, pnl, NULL)),
                           avg(iif(pnl < 0, pnl, NULL)), avg(iif(pnl IS NULL, NULL, day - opened))
                    FROM (SELECT iif(ending = {STILL_OPEN}, NULL, pnl) AS pnl, day, opened FROM trade_rows
                          WHERE {_TRADES_BETWEEN})"""
        return TradeTotals(*self._ask(query, start=epoch_day_of(start), end=epoch_day_of(end)).fetchone())

    def largest_trades(self, start: str, end: str, most: int) -> list[TradeRow]:
        """The largest gains and losses. They are chosen before they are named, which is much faster than the view."""
        query = f"""SELECT l.symbol, iif(side > 0, 'long', 'short'), date(opened * 86400, 'unixepoch'),
                           iif(ending = {STILL_OPEN}, NULL, date(day * 86400, 'unixepoch')), pnl, fees
                    FROM (SELECT * FROM trade_rows WHERE {_TRADES_BETWEEN} ORDER BY abs(pnl) DESC LIMIT :most) t
                    JOIN listings l ON l.id = t.listing ORDER BY pnl DESC, l.symbol"""
        return list(map(TradeRow._make, self._ask(query, start=epoch_day_of(start), end=epoch_day_of(end), most=most)))

    def profit_by_side(self) -> list[tuple[str, float]]:
        query = f"SELECT total(iif(side > 0, pnl, 0)), total(iif(side < 0, pnl, 0)) FROM trade_rows WHERE {_OWN}"
        return list(zip(("long", "short"), self._ask(query).fetchone(), strict=True))

    def kept_profits(self) -> bool:
        query = "SELECT json_extract(settings, '$.keep') = 'all' FROM runs WHERE run = :run"
        return bool(self._ask(query).fetchone()[0])

    def quantities_traded(self, date: str) -> dict[str, float]:
        return dict(self._ask("SELECT symbol, quantity FROM fills WHERE run = :run AND date = :date", date=date))

    def profits(self) -> list[ProfitRow]:
        return list(map(ProfitRow._make, self._ask("SELECT symbol, asset, pnl FROM pnl WHERE run = :run")))

    def symbols_by_asset(self) -> dict[str, list[str]]:
        """Every symbol that each of the run's assets has had, the latest first."""
        found = {row.asset: [row.symbol] for row in self.profits() if row.asset and row.symbol}
        query = "SELECT asset, symbol FROM symbols JOIN runs USING (dataset_id) WHERE run = :run ORDER BY start DESC"
        for asset, symbol in self._ask(query):
            found.setdefault(asset, []).append(symbol)
        return found

    def labels(self) -> dict[str, dict[str, list[tuple[int, str]]]]:
        """The data's labels, by name and then by asset. Each comes with its first day, counted from 1970."""
        found: dict[str, dict[str, list[tuple[int, str]]]] = {}
        query = f"SELECT name, asset, day, label FROM label_rows WHERE {_OWN_DATA} ORDER BY name, asset, day"
        for name, asset, day, label in self._ask(query):
            found.setdefault(name, {}).setdefault(asset, []).append((day, label))
        return found

    def series_names(self) -> list[str]:
        return [name for (name,) in self._ask(f"SELECT DISTINCT name FROM series_rows WHERE {_OWN_DATA}")]

    def series(self, name: str) -> list[tuple[int, float]]:
        """Each value with its day, counted from 1970."""
        query = f"SELECT day, value FROM series_rows WHERE {_OWN_DATA} AND name = :name ORDER BY day"
        return self._ask(query, name=name).fetchall()

    def latest_fills(self) -> list[FillRow]:
        """Those of the last day on which it traded, the largest first."""
        query = """SELECT date, symbol, quantity, price, fee, reason FROM fills
                   WHERE run = :run AND date = (SELECT max(date) FROM equity WHERE run = :run AND traded > 0)
                   ORDER BY abs(quantity * price) DESC, symbol"""
        return list(map(FillRow._make, self._ask(query)))

    def notice_kinds(self) -> list[NoticeKind]:
        """The commonest first. SQLite takes the bare columns from the row that `max` picks."""
        query = """SELECT kind, count(*), max(date), symbol, detail FROM notices
                   WHERE run = :run GROUP BY kind ORDER BY 2 DESC, kind"""
        return list(map(NoticeKind._make, self._ask(query)))

    def latest_fits(self, most: int) -> list[tuple[str, int]]:
        """Each learned agent's latest fit as JSON, and how many it made. A meta-agent may have several such agents."""
        query = """SELECT max(date), fit, count(*) FROM fits WHERE run = :run
                   GROUP BY kind, json_extract(fit, '$.agent') LIMIT :most"""
        return [(fit, count) for _, fit, count in self._ask(query, most=most)]

    def fits_of(self, kind: str, agent: str) -> list[str]:
        """All the fits of one learned agent as JSON, oldest first."""
        query = """SELECT fit FROM fits WHERE run = :run AND kind = :kind AND json_extract(fit, '$.agent') = :agent
                   ORDER BY date"""
        return [fit for (fit,) in self._ask(query, kind=kind, agent=agent)]

    def late_decisions(self) -> int:
        return int(self._ask("SELECT count(*) FROM decisions WHERE run = :run AND late").fetchone()[0])

    def signals(self, names: Sequence[str]) -> dict[str, dict[str, float | str]]:
        """The values logged under these names for the whole account, by name and then by date."""
        query = """SELECT name, date, value FROM signals WHERE run = :run AND symbol IS NULL
                   AND name IN (SELECT value FROM json_each(:names)) ORDER BY date"""
        found: dict[str, dict[str, float | str]] = {}
        for name, date, value in self._ask(query, names=json.dumps(names)):
            found.setdefault(name, {})[date] = value
        return found
