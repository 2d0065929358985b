"""Series that belong to no asset, from a table with dates and a column for each, such as FRED's or French's."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from nextopen.feeds.formats.dates import to_dates
from nextopen.feeds.formats.numbers import to_numbers
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.layouts.columns import holds_words, places_of
from nextopen.feeds.layouts.returns import is_french, without_codes
from nextopen.feeds.names import is_unnamed, plain, symbol_in
from nextopen.feeds.options import Options
from nextopen.market.dataset import DAY, Dates, SeriesTable
from nextopen.market.tables import take

FRENCH_FACTORS = {"mktrf", "smb", "hml", "rmw", "cma", "mom", "strev", "ltrev", "wml", "rf"}
ALSO_TICKERS = {"cma", "rf"}  # These alone do not make a table French's. Nor need a user's own `rf` be his.
# FRED's interest rates, which it gives in percent a year.
FRED_RATES = re.compile(
    r"(?i)DTB\d+\w*|TB\dMS|D?GS\d+(MO)?|DFF|EFFR|OBFR|IORB|IOER|FEDFUNDS|SOFR(\d+DAYAVG)?|[DM]PRIME|ECBDFR|IUDSOIA"
)
WEEK = 7  # days


def looks_like_series(sheet: Sheet) -> bool:
    """Whether a table has the headers of a download from FRED, or of French's factors."""
    date, *others = sorted((header.strip() for header in sheet.headers), key=_is_freds_date, reverse=True)
    is_fred = _is_freds_date(date) and (date != "DATE" or others == [PurePath(sheet.origin.file).stem])
    return is_fred or 0 < len(_french_factors(others)) == len(others)


def read_series(sheet: Sheet, options: Options, notes: list[str], is_stored: bool) -> SeriesTable:
    """A rate also gets a series `NAME_yearly`, as a yearly fraction, which is what the setting `cash_rate` needs.

    A table that `is_stored` by `write_dataset` has been converted already, and is taken as it stands.
    """
    file, (date_place, places) = sheet.origin.file, _columns(sheet, options)
    numbers = to_numbers(sheet, list(places.values()), options)
    dates = to_dates(sheet.columns[date_place], "the date", sheet.origin, options)
    has_value = np.flatnonzero(~np.isnan(numbers).all(axis=0))
    table = take(SeriesTable(dates, dict(zip(places, numbers, strict=True)), sheet.origin), has_value)
    dates, values = table.date, table.values
    if is_stored:
        return table
    if not len(dates):
        raise sheet.error("the series have no values")
    if (undated := np.isnat(dates)).any():
        raise table.origin.error(undated.argmax(), "the date is empty")
    if factors := {name: values[name] for name in _french_factors(places)}:
        if is_french(sheet, []) or any((np.abs(column) > 1).any() for column in factors.values()):
            values = values | {name: without_codes(column, in_percent=True) / 100 for name, column in factors.items()}
            notes.append(f"{file}: French's returns in percent became fractions.")
        rates = {f"{name}_yearly": values[name] * _periods_a_year(dates) for name in factors if plain(name) == "rf"}
        return replace(table, values=values | rates | values)  # A table's own yearly rate stands.
    if _is_freds_date(sheet.headers[date_place].strip()):
        rates = {f"{name}_yearly": values[name] / 100 for name in places if FRED_RATES.fullmatch(name)}
        return replace(table, date=_when_published(dates, options.lag, file, notes), values=values | rates)
    return table


def _is_freds_date(header: str) -> bool:
    return header == "DATE" or plain(header) == "observationdate"


def _french_factors(names: Collection[str]) -> list[str]:
    """The names that are French's factors. Beside other columns, only his `Mkt-RF` shows that they are his."""
    found = {name: plain(name) for name in names if plain(name) in FRENCH_FACTORS}
    are_his = "mktrf" in found.values() or (len(found) == len(names) and not ALSO_TICKERS.issuperset(found.values()))
    return list(found) if are_his else []


def _columns(sheet: Sheet, options: Options) -> tuple[int, dict[str, int]]:
    """The place of the dates, and that of each series by its name. A table of bars gives its close alone."""
    roles = places_of(sheet, options)
    date_place = roles.get("date", 0)
    if "close" in roles and roles.keys() & {"open", "high", "low"}:
        return date_place, {symbol_in(PurePath(sheet.origin.file).stem).lstrip("^"): roles["close"]}
    places: dict[str, int] = {}
    for place, header in enumerate(map(str.strip, sheet.headers)):
        if place != date_place and not is_unnamed(header) and options.role(header) != "ignore":
            if holds_words(sheet.columns[place]):
                advice = f"give each series a column of numbers, or leave it out with --read 'columns={header}:ignore'"
                raise sheet.error(f"column {header!r} holds text: {advice}")
            if places.setdefault(header, place) != place:
                raise sheet.error(f"two columns are called {header!r}")
    if not places:
        raise sheet.error("series need a column of dates, and a column of numbers for each")
    return date_place, places


def _periods_a_year(dates: Dates) -> int:
    steps = np.diff(np.unique(dates)) / DAY
    days_apart = float(np.median(steps)) if len(steps) else 1.0
    return 252 if days_apart < 5 else round(365.25 / days_apart)


def _when_published(dates: Dates, lag: int, file: str, notes: list[str]) -> Dates:
    """FRED dates a figure by the period that it describes: a week by its last day, and a longer one by its first."""
    months, steps = dates.astype("datetime64[M]"), np.diff(np.unique(dates)) / DAY
    if len(steps) and (dates == months).all():
        known = (months + np.diff(np.unique(months)).min()).astype("datetime64[D]") - DAY + lag * DAY
    elif len(steps) and np.median(steps) == WEEK:
        lag = min(lag, WEEK)
        known = dates + lag * DAY
    else:
        return dates
    notes.append(f"{file}: each value counts as known {lag} days after its period's end; --read lag= changes that.")
    return known
