"""What the page says about one run alone: its months, drawdowns, holdings, profits, notices and settings."""

from __future__ import annotations

import json
import sqlite3
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nextopen.analysis import statistics
from nextopen.analysis.attribution import Attribution, Grouping, Share, name_of
from nextopen.analysis.factors import Regression
from nextopen.analysis.measures import MeasuredRun, regress_run
from nextopen.market.dataset import Dates
from nextopen.reporting.options import ReportOptions
from nextopen.reporting.tables import typed
from nextopen.storage.queries import RunQueries, TradeRow, TradeTotals
from nextopen.storage.reader import without_prices
from nextopen.storage.runs import Holding
from nextopen.storage.stores import Store
from nextopen.support.errors import AgentError, DataError, StorageError

if TYPE_CHECKING:
    from nextopen.agents.learned.fits import Fit

OTHERS = "(all others)"
MOST_FITS, MOST_TRADES = 10, 500
MOST_CONTRIBUTORS, MOST_LABELS, MOST_GROUPINGS = 10, 40, 3


class DatedDrawdown(NamedTuple):
    """A fall from a peak, with its dates."""

    depth: float
    peak: str
    trough: str
    recovery: str | None
    last: str  # The recovery or, if there has been none, the last day.
    days: int  # Calendar days from the peak to `last`.


class RunDetails:
    """One run's own section. Each part is worked out when the template first asks for it."""

    def __init__(self, run: MeasuredRun, store: Store, connection: sqlite3.Connection, options: ReportOptions) -> None:
        self.run, self._store, self._options = run, store, options
        self.queries = RunQueries(connection, run.name)
        self._dates = run.whole["day"].astype("datetime64[D]")

    @cached_property
    def months(self) -> dict[int, tuple[list[float | None], float]]:
        """For each year, twelve months' returns and the year's."""
        wealth = self.run.whole["wealth"]
        years: dict[int, tuple[list[float | None], float]] = {}
        for year, value in statistics.calendar_returns(self._dates, wealth, "Y").items():
            years[year.year] = ([None] * 12, value)
        for month, value in statistics.calendar_returns(self._dates, wealth, "M").items():
            years[month.year][0][month.month - 1] = value
        return years

    @cached_property
    def drawdowns(self) -> list[DatedDrawdown]:
        """The worst of the days compared."""
        dates, found = self.run.dates, []
        for peak, trough, recovery, depth in statistics.worst_drawdowns(self.run.curve["wealth"]):
            last = dates[-1 if recovery is None else recovery]
            ends = None if recovery is None else str(last), str(last), int((last - dates[peak]).astype(int))
            found.append(DatedDrawdown(depth, str(dates[peak]), str(dates[trough]), *ends))
        return found

    @cached_property
    def holdings(self) -> list[Holding] | str:
        """On the last day shown, or why they are not known."""
        date, stored = str(self._dates[-1]), self._store.runs[self.run.position]
        if date == stored.last_day:
            return self.queries.holdings(date, "positions")
        if not stored.has_prices:
            return _sentence(without_prices([stored.run]))
        with self._store.connection() as connection:
            return RunQueries(connection, stored.run).holdings(date, "holdings")

    @cached_property
    def trades(self) -> tuple[TradeTotals, list[TradeRow]] | str:
        """The totals and the largest, or why they are not known."""
        if not self.run.record.has_prices:
            return _sentence(without_prices([self.run.name]))
        span = str(self._dates[0]), str(self._dates[-1])
        return self.queries.trade_totals(*span), self.queries.largest_trades(*span, MOST_TRADES)

    def largest_trades(self, count: int) -> list[TradeRow]:
        largest = sorted(() if isinstance(self.trades, str) else self.trades[1], key=lambda trade: -abs(trade.pnl))
        return sorted(largest[:count], key=lambda trade: -trade.pnl)

    @property
    def last_equity(self) -> float:
        return float(self.run.whole["equity"][-1])

    @cached_property
    def profits(self) -> dict[str, list[Share]]:
        """The best and worst groups, for each grouping that the run's rows allow."""
        attribution, found = Attribution(self._store, self.run.position, self._options.window), {}
        groupings: list[Grouping] = ["side", "symbol"]
        groupings += self._options.groupings or list(self.queries.labels())[:MOST_GROUPINGS]
        for grouping in groupings:
            with suppress(StorageError):  # The section on trades says why.
                most = MOST_CONTRIBUTORS if grouping == "symbol" else MOST_LABELS
                found[name_of(grouping)] = _ends(attribution.by(grouping), most)
        return found

    @cached_property
    def regression(self) -> Regression | str | None:
        """The regression on the factors, or why there is none; None if there are no factors."""
        try:
            factors = self._options.factors.for_run(self.queries)
            return regress_run(self.run, factors) if factors else None
        except DataError as error:
            return str(error)

    @cached_property
    def fits(self) -> list[tuple[Fit, int]]:
        """Each learned agent's latest fit, and how many it made."""
        found = []
        for text, count in self.queries.latest_fits(MOST_FITS):
            from nextopen.agents.learned.fits import Fit  # It is slow to load, and most runs have no fit.

            with suppress(AgentError):  # A user's agent may keep any data as its fit.
                found.append((Fit.from_json(text), count))
        return found

    def signals(self, *names: str) -> dict[str, tuple[Dates, list[float | str]]]:
        """Those of these names that were logged on two days or more."""
        found, record = {}, self.run.record
        for name, values in self.queries.signals(names).items():
            if len(dates := [date for date in values if record.first_day <= date <= (record.last_day or "")]) > 1:
                found[name] = np.array(dates, "datetime64[D]"), [values[date] for date in dates]
        return found

    def origin(self) -> dict[str, str]:
        record = self._store.runs[self.run.position]
        names = ("agent", "mode", "dataset", "fingerprint", "first_day", "last_day", "version")
        found = {name.replace("_", " "): getattr(record, name) or "–" for name in names}
        return found | {"created": record.created_at[:16].replace("T", " ") + " UTC"}

    def listed(self, column: str) -> dict[str, str]:
        """A JSON column of `runs`, with values as they would be typed."""
        values = json.loads(getattr(self.run.record, column) or "{}")
        return {name: typed(value) for name, value in values.items()}


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _ends(shares: list[Share], most: int) -> list[Share]:
    """The best and the worst, with one row between them for the rest, so that the rows still add up."""
    if len(shares) <= most + 1:
        return shares
    rest = shares[most // 2 : -most // 2]
    others = Share(OTHERS, sum(one.pnl for one in rest), sum(one.contribution for one in rest))
    return [*shares[: most // 2], others, *shares[-most // 2 :]]
