"""Small questions about one run, with typed answers. They serve the report and attribution."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class HoldingRow(NamedTuple):
    """One position at a close."""

    symbol: str
    quantity: float
    price: float
    value: float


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

    def last_positions(self) -> list[HoldingRow]:
        """The largest first."""
        query = """SELECT symbol, quantity, price, value FROM positions
                   WHERE run = :run AND date = (SELECT last_day FROM runs WHERE run = :run)
                   ORDER BY abs(value) DESC, symbol"""
        return list(map(HoldingRow._make, self._ask(query)))

    def profits(self) -> list[ProfitRow]:
        return list(map(ProfitRow._make, self._ask("SELECT symbol, asset, pnl FROM pnl WHERE run = :run")))

    def symbols_by_asset(self) -> dict[str, list[str]]:
        """Every symbol that each of the run's assets has had, the latest first."""
        found: dict[str, list[str]] = {}
        query = """SELECT asset, symbol FROM symbols WHERE asset IN (SELECT asset FROM pnl WHERE run = :run)
                   ORDER BY start DESC"""
        for asset, symbol in self._ask(query):
            found.setdefault(asset, []).append(symbol)
        return found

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
