"""From an SEC `companyfacts` reply to share counts and return on assets, as they were known after each filing.

A period recurs in later filings, perhaps restated, so the filings are read in order and each sees only earlier ones.
"""

from __future__ import annotations

import datetime
import math
import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from nextopen.market.dataset import CharacteristicTable, Origin, Text
from nextopen.support.errors import DataError

# Each list is in order of preference.
COVER_SHARES = "dei:EntityCommonStockSharesOutstanding"
SHARES = (
    COVER_SHARES,
    "us-gaap:CommonStockSharesOutstanding",
    "ifrs-full:NumberOfSharesOutstanding",
    "us-gaap:WeightedAverageNumberOfSharesOutstandingBasic",  # Many issuers with several classes give only this.
)
INCOME = (
    "us-gaap:NetIncomeLoss",
    "us-gaap:ProfitLoss",
    "ifrs-full:ProfitLossAttributableToOwnersOfParent",
    "ifrs-full:ProfitLoss",
)
ASSETS = ("us-gaap:Assets", "ifrs-full:Assets")

# Only annual and interim reports count, with their amendments. Proxy statements and prospectuses repeat old figures,
# sometimes in the wrong units.
REPORT = re.compile(r"10-?[KQ]|20-F|40-F|6-K")

PLACEHOLDER_SHARES = 10_000  # Shells and subsidiaries report 1, 100 or 1,000.
OLDEST_FACT = datetime.timedelta(days=200)  # A figure that is older than this when filed is only there for comparison.
YEAR = range(350, 381)  # In days. A fiscal year may have 52 or 53 weeks.
DAY = datetime.timedelta(days=1)


class Filing(NamedTuple):
    """What one day's filings made known. A figure that they did not give is NaN."""

    known: datetime.date  # The day after the filing, which may have come after that day's close.
    shares: float
    counted: datetime.date  # `shares` reflects the splits up to this day.
    roa: float  # Net income of the last twelve months over the latest total assets.
    form: str


class _Fact(NamedTuple):
    """One figure in a filing."""

    tag: str
    unit: str
    start: datetime.date | None
    end: datetime.date
    value: float
    form: str


def read_filings(reply: Any, file: str = "companyfacts") -> list[Filing]:
    """The filings that gave a share count or a return on assets, oldest first. `reply` is the parsed JSON."""
    try:
        by_day = _facts_by_filing_day(reply)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise DataError(f"{file}: not an SEC companyfacts reply ({type(error).__name__}: {error})") from None
    filings, statements = [], _Statements()
    for filed, facts in sorted(by_day.items()):
        statements.learn(facts)
        recent = [fact for fact in facts if filed - OLDEST_FACT <= fact.end <= filed]
        shares, counted = _share_count(recent, filed)
        roa = statements.roa(recent)
        if not (math.isnan(shares) and math.isnan(roa)):
            filings.append(Filing(filed + DAY, shares, counted, roa, facts[0].form))
    return filings


def facts_table(reply: Any, symbol: str, file: str = "companyfacts") -> CharacteristicTable:
    """One company's `shares` and `roa`, each row dated the day after its filing."""
    filings = read_filings(reply, file)
    return CharacteristicTable(
        np.array([filing.known for filing in filings], "datetime64[D]"),
        Text.of([symbol] * len(filings)),
        {name: np.array([getattr(filing, name) for filing in filings], np.float64) for name in ("shares", "roa")},
        origin=Origin(file, first_row=1),
    )


def _facts_by_filing_day(reply: Any) -> dict[datetime.date, list[_Fact]]:
    date, by_day = datetime.date.fromisoformat, defaultdict(list)
    for tag in (*SHARES, *INCOME, *ASSETS):
        taxonomy, name = tag.split(":")
        for unit, rows in reply["facts"].get(taxonomy, {}).get(name, {}).get("units", {}).items():
            for row in rows:
                start = date(row["start"]) if row.get("start") else None
                fact = _Fact(tag, unit, start, date(row["end"]), float(row["val"]), str(row.get("form", "")))
                if math.isfinite(fact.value) and REPORT.match(fact.form):
                    by_day[date(row["filed"])].append(fact)
    return by_day


def _share_count(facts: list[_Fact], filed: datetime.date) -> tuple[float, datetime.date]:
    for tag in SHARES:
        if counts := [fact for fact in facts if fact.tag == tag and fact.value >= PLACEHOLDER_SHARES]:
            latest = max(counts, key=lambda fact: (fact.end, fact.start or fact.end, fact.value))
            # Statements are restated for splits up to the day they are issued; the cover page is not.
            return latest.value, latest.end if tag == COVER_SHARES else filed
    return math.nan, filed


class _Statements:
    """The most recently filed income of each period, and total assets on each date."""

    def __init__(self) -> None:
        self.income: dict[tuple[str, str], dict[tuple[datetime.date, datetime.date], float]] = defaultdict(dict)
        self.assets: dict[datetime.date, dict[str, float]] = defaultdict(dict)  # By date, and then by currency.

    def learn(self, facts: list[_Fact]) -> None:
        for fact in facts:
            if fact.tag in INCOME and fact.start:
                self.income[fact.tag, fact.unit][fact.start, fact.end] = fact.value
            elif fact.tag in ASSETS and fact.value > 0:
                self.assets[fact.end][fact.unit] = fact.value

    def roa(self, news: list[_Fact]) -> float:
        """NaN unless the news is about the latest balance sheet: an amendment of an older one changes nothing."""
        end = max((fact.end for fact in news if fact.tag in INCOME and fact.end in self.assets), default=None)
        if end is None or any(fact_end > end for periods in self.income.values() for _, fact_end in periods):
            return math.nan
        for tag in INCOME:
            for currency, assets in sorted(self.assets[end].items()):
                if (income := _twelve_months(self.income[tag, currency], end)) is not None:
                    return income / assets
        return math.nan


def _twelve_months(income: dict[tuple[datetime.date, datetime.date], float], end: datetime.date) -> float | None:
    """A fiscal year's income, or else the year to date, plus last year, less the same part of last year."""
    years = {period: value for period, value in income.items() if (period[1] - period[0]).days in YEAR}
    for (_, year_end), value in years.items():
        if year_end == end:
            return value
    for (year_start, year_end), last_year in years.items():
        if (year_end + DAY, end) in income:
            for (start, earlier_end), same_part in income.items():
                if start == year_start and (end - earlier_end).days in YEAR:
                    return income[year_end + DAY, end] + last_year - same_part
    return None
