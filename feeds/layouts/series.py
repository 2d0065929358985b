"""Series that belong to no asset, from a table with dates and a column for each, such as FRED's or French's."""

from __future__ import annotations

import re
from pathlib import PurePath

import numpy as np

from nextopen.feeds.formats.dates import to_dates
from nextopen.feeds.formats.numbers import to_numbers
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.layouts.columns import holds_words, places_of
from nextopen.feeds.layouts.returns import without_codes
from nextopen.feeds.names import plain, symbol_in
from nextopen.feeds.options import Options
from nextopen.market.dataset import DAY, Dates, Floats, SeriesTable
from nextopen.market.tables import take

FRENCH_FACTORS = {"mktrf", "smb", "hml", "rmw", "cma", "mom", "strev", "ltrev", "wml", "rf"}
FRED_DATES = ("observation_date", "DATE")
# FRED's interest rates, which it gives in percent a year.
FRED_RATES = re.compile(r"(?i)DTB\d+\w*|TB\dMS|D?GS\d+(MO)?|DFF|EFFR|FEDFUNDS|SOFR|[DM]PRIME")


def looks_like_series(sheet: Sheet) -> bool:
    """Whether a table has the headers of a download from FRED, or of French's factors."""
    first, *others = (header.strip() for header in sheet.headers)
    is_fred = first == FRED_DATES[0] or (first == FRED_DATES[1] and others == [PurePath(sheet.origin.file).stem])
    return is_fred or (bool(others) and set(map(plain, others)) <= FRENCH_FACTORS)


def read_series(sheet: Sheet, options: Options, notes: list[str]) -> SeriesTable:
    """A rate also gets a series `NAME_yearly`, as a yearly fraction, which is what the setting `cash_rate` needs."""
    file, (date_place, places) = sheet.origin.file, _columns(sheet, options)
    numbers = to_numbers(sheet, list(places.values()), [("", "")] * len(places), options)
    values = dict(zip(places, numbers, strict=True))
    dates = to_dates(sheet.columns[date_place], "the date", sheet.origin, options)
    has_value = np.flatnonzero(~np.isnan(numbers).all(axis=0))
    if set(map(plain, values)) <= FRENCH_FACTORS and any((np.abs(column) > 1).any() for column in numbers):
        values = _french_fractions(values, dates)
        notes.append(f"{file}: French's returns in percent became fractions.")
    elif sheet.headers[date_place].strip() in FRED_DATES:
        values |= {f"{name}_yearly": values[name] / 100 for name in places if FRED_RATES.fullmatch(name)}
        if months := _months_a_period(dates[has_value]):
            ends = (dates.astype("datetime64[M]") + np.timedelta64(months, "M")).astype("datetime64[D]") - DAY
            dates = ends + options.lag * DAY
            notes.append(
                f"{file}: each value is dated at its period's start, so it counts as known {options.lag} days after "
                "the period's end; --read lag= changes that."
            )
    return take(SeriesTable(dates, values, sheet.origin), has_value)


def _columns(sheet: Sheet, options: Options) -> tuple[int, dict[str, int]]:
    """The place of the dates, and that of each series by its name. A table of bars gives its close alone."""
    roles = places_of(sheet, options)
    date_place = roles.get("date", 0)
    if "close" in roles and roles.keys() & {"open", "high", "low"}:
        return date_place, {symbol_in(PurePath(sheet.origin.file).stem).lstrip("^"): roles["close"]}
    places: dict[str, int] = {}
    for place, header in enumerate(map(str.strip, sheet.headers)):
        if place != date_place and plain(header) not in ("", "unnamed0") and options.role(header) != "ignore":
            if holds_words(sheet.columns[place]):
                advice = f"give each series a column of numbers, or leave it out with --read 'columns={header}:ignore'"
                raise sheet.error(f"column {header!r} holds text: {advice}")
            if places.setdefault(header, place) != place:
                raise sheet.error(f"two columns are called {header!r}")
    if not places:
        raise sheet.error("series need a column of dates, and a column of numbers for each")
    return date_place, places


def _french_fractions(percent: dict[str, Floats], dates: Dates) -> dict[str, Floats]:
    values = {name: without_codes(column, 2) / 100 for name, column in percent.items()}
    days_apart = np.median(np.diff(np.unique(dates[~np.isnat(dates)])) / DAY) if len(dates) > 1 else 1
    periods = 252 if days_apart < 5 else round(365.25 / days_apart)
    return values | {f"{name}_yearly": column * periods for name, column in values.items() if plain(name) == "rf"}


def _months_a_period(dates: Dates) -> int:
    """FRED dates a month's, a quarter's or a year's figure on the period's first day. Other dates give 0."""
    months = np.unique(dates.astype("datetime64[M]"))
    are_firsts = len(months) > 1 and (dates == dates.astype("datetime64[M]")).all()
    return int(np.diff(months).min().astype(int)) if are_firsts else 0
