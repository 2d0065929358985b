"""What the page says about one run alone: its months, holdings, profits, notices and settings."""

from __future__ import annotations

import json
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from nextopen.analysis import statistics
from nextopen.analysis.measures import MeasuredRun
from nextopen.reporting.tables import typed
from nextopen.storage.reader import as_dicts
from nextopen.support.errors import AgentError

if TYPE_CHECKING:
    from nextopen.agents.learned.fits import Fit

TOP = 10


@dataclass
class RunDetails:
    run: MeasuredRun
    connection: sqlite3.Connection

    def _rows(self, query: str) -> list[dict[str, Any]]:
        return as_dicts(self.connection.execute(query, vars(self.run.record)))

    def months(self) -> dict[int, tuple[list[float | None], float]]:
        """For each year of the whole run, twelve months' returns and the year's."""
        dates, equity = self.run.whole["day"].astype("datetime64[D]"), self.run.whole["equity"]
        years: dict[int, tuple[list[float | None], float]] = {}
        for year, value in statistics.calendar_returns(dates, equity, "Y").items():
            years[year.year] = ([None] * 12, value)
        for month, value in statistics.calendar_returns(dates, equity, "M").items():
            years[month.year][0][month.month - 1] = value
        return years

    def holdings(self) -> list[dict[str, Any]]:
        """The largest on the last day. Each row also has the `count` of all."""
        rows = self._rows(
            f"""SELECT symbol, value, count(*) OVER () AS count FROM positions
            WHERE run = :run AND date = :last_day ORDER BY abs(value) DESC, symbol LIMIT {TOP}"""
        )
        equity = self.run.whole["equity"][-1] if rows else 0
        return [row | {"weight": row["value"] / equity if equity > 0 else None} for row in rows]

    def contributors(self) -> list[dict[str, Any]]:
        """The assets that made the most and those that made the least."""
        rows = self._rows("SELECT symbol, pnl FROM pnl WHERE run = :run AND pnl != 0 ORDER BY pnl DESC, symbol")
        return rows if len(rows) <= TOP else rows[: TOP // 2] + rows[-TOP // 2 :]

    def notices(self) -> list[dict[str, Any]]:
        """The latest of each kind, with their number. SQLite takes bare columns from the row that max() picks."""
        return self._rows(
            """SELECT kind, count(*) AS count, max(date) AS date, symbol, detail FROM notices
            WHERE run = :run GROUP BY kind ORDER BY count DESC, kind"""
        )

    def fits(self) -> list[tuple[Fit, int]]:
        """Each learned agent's latest fit, and how many it made. A meta-agent may have several such children."""
        found = []
        for row in self._rows(
            f"""SELECT max(date), fit, count(*) AS count FROM fits WHERE run = :run
            GROUP BY kind, json_extract(fit, '$.agent') LIMIT {TOP}"""
        ):
            from nextopen.agents.learned.fits import Fit  # slow to load, and most runs have no fit

            with suppress(AgentError):  # a user's agent may keep any data as its fit
                found.append((Fit.from_json(row["fit"]), row["count"]))
        return found

    def late_decisions(self) -> int:
        return int(self._rows("SELECT count(*) AS late FROM decisions WHERE run = :run AND late")[0]["late"])

    def origin(self) -> dict[str, Any]:
        record = self.run.record
        names = ("agent", "mode", "dataset", "fingerprint", "first_day", "last_day", "version")
        found = {name.replace("_", " "): getattr(record, name) or "–" for name in names}
        return found | {"created": record.created_at[:16].replace("T", " ") + " UTC"}

    def listed(self, column: str) -> dict[str, str]:
        """A JSON column of `runs`, with values as they would be typed."""
        values = json.loads(getattr(self.run.record, column) or "{}")
        return {name: typed(value) for name, value in values.items()}
