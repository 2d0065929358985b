"""Tables of returns, which become closing prices that start from 100."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.options import Options
from nextopen.feeds.rows import Rows, changes, distinct, sort, stack
from nextopen.market.dataset import DAY, Dates, Floats
from nextopen.support.errors import DataError

FRENCH = "Kenneth R. French Data Library"
START = 100.0
LONG_GAP = 60  # dates without a return, after which an asset starts afresh
# What stands for a missing return. CRSP's codes could be real returns in percent.
FRENCH_CODES = (-99.99, -999.0)
CRSP_CODES = (-99.0, -88.0, -77.0, -66.0, -55.0, -44.0)


def without_codes(returns: Floats, in_percent: bool = False) -> Floats:
    return np.where(np.isin(returns, FRENCH_CODES if in_percent else FRENCH_CODES + CRSP_CODES), np.nan, returns)


def is_french(sheet: Sheet, columns: list[Floats]) -> bool:
    """Whether a table is from the French library, going by its title lines or, if they were cut off, its headers."""
    untitled = not sheet.headers[0] and sheet.headers[1] in ("Agric", "NoDur", "Cnsmr", "Mkt-RF")
    in_percent = untitled and any((np.abs(column) > 1).any() for column in columns)
    return in_percent or bool(re.search(r"CRSP database|Weighted Returns|-99\.99", sheet.title))


def interpret(values: Floats, hint: str | None, sheet: Sheet, options: Options, notes: list[str]) -> tuple[str, Floats]:
    """Whether the cells of a wide table are prices, returns or flags of membership."""
    known = values[~np.isnan(values)]
    if french := is_french(sheet, [known]):
        vintage = re.search(r"the \d{6} CRSP database", sheet.title)
        notes.append(f"{sheet.origin.file}: from the {FRENCH}{f', built on {vintage[0]}' if vintage else ''}.")
    last_title = sheet.title.rpartition("\n")[2]
    if french and not options.values and re.match(r"Number of|Average (Firm|Market)|Sum of|.*Average of", last_title):
        raise DataError(f"{sheet.origin.file}: the table {last_title!r} holds no returns")
    if options.values == "prices":
        return "adj_close" if hint == "adj_close" else "close", values
    if french or options.values or hint == "return" or (not hint and (known < 0).sum() > len(known) / 10):
        unit = "percent" if french else "log" if re.search(r"(?i)(^|[^a-z])log", sheet.label) else None
        return "return", as_fractions(values, options.values or unit, sheet.origin.file, notes)
    if not hint and len(known) and np.isin(known, (0, 1)).all():
        return "member", values
    # Prices wander, while gross returns keep coming back to 1. Nor do shares all trade at a few cents.
    gross = len(known) > 30 and abs(np.median(known) - 1) < 0.03 and np.diff(known).var() > known.var()
    if not hint and len(known) and (gross or (known.max() < 0.2 and "price" not in sheet.label.lower())):
        cause = "settle it with --read values=prices, values=returns or values=gross"
        raise DataError(f"{sheet.origin.file}: the cells could be prices or returns: {cause}")
    return hint if hint == "adj_close" else "close", values


def as_fractions(values: Floats, unit: str | None, file: str, notes: list[str]) -> Floats:
    if unit in (None, "prices"):
        sizes = np.abs(without_codes(values))
        sizes = sizes[sizes > 0]
        typical, worst = np.median(sizes) if len(sizes) else 0, np.nanmin(without_codes(values), initial=0)
        # A typical fraction is 0.01 a day and 0.05 a month; a typical percentage is 0.5 and 3.
        fractions, percent = typical <= 0.12 and worst >= -1, typical > 0.3 or (typical > 0.05 and worst < -1)
        calm_percent = fractions and typical > 0.06 and len(sizes) > 200
        if calm_percent or not (fractions or percent) or (worst == 0 and abs(typical - 1) < 0.05):
            cause = "settle it with --read values=returns (0.01 is 1%), values=percent or values=gross"
            raise DataError(f"{file}: the unit of the returns is unclear: {cause}")
        unit = "percent" if percent else "returns"
    meaning = {"returns": "fractions", "percent": "percentages", "log": "logarithms", "gross": "1 plus the return"}
    notes.append(f"{file}: total returns, written as {meaning[unit or '']}; they become closes from {START:g}.")
    values = without_codes(values, in_percent=unit == "percent")
    if unit == "log":
        return np.expm1(values)
    return values / 100 if unit == "percent" else values - (unit == "gross")


def check_stated(rows: Rows, notes: list[str]) -> None:
    """Keep a previous close or a return beside the closes, the latter as a fraction, only if most days bear it out."""
    if "adj_close" in rows:
        return  # It tells all that they would.
    for role in rows.present(("prev_close", "return")):
        ordered = sort(rows.only("date", "symbol", "id", "close", role))
        close = ordered["close"]
        stated = close / ordered[role] - 1 if role == "prev_close" else ordered[role]
        change = close / np.roll(close, 1) - 1
        known = ~changes(ordered.holder.codes) & (change != 0) & np.isfinite(stated - change)
        # A return may be a fraction, a percentage or a logarithm.
        units: list[Callable[[Floats], Floats]] = [np.positive, lambda percent: percent / 100, np.expm1]
        gaps = {unit: np.abs(unit(stated[known]) - change[known]) for unit in units[: 1 if role == "prev_close" else 3]}
        best = min(gaps, key=lambda unit: gaps[unit].clip(max=1e-3).sum())
        if (gaps[best] < 2e-4).sum() > known.sum() / 2 or (role == "prev_close" and known.sum() < 10):
            rows[role] = best(rows[role]).round(12)  # This keeps in sight the digits that it was rounded to.
            return
        del rows.columns[role]
        what = "previous closes" if role == "prev_close" else "returns"
        notes.append(f"{rows.origin.file}: the {what} do not follow the closes, and were left out.")


def compound(rows: Rows) -> Rows:
    """Closes from returns. Each asset gets a first close on the date before its first return, so that none is lost."""
    days = np.unique(rows["date"])
    rows = distinct(sort(rows.take(~np.isnan(rows["return"]))), ("return",))
    if not len(rows):
        raise DataError(f"{rows.origin.file}: there are no returns")
    rows.refuse(rows["return"] < -1, "a return is below -100%")
    days = np.append(_before(days), days)
    day = np.asarray(np.searchsorted(days, rows["date"]))
    first = changes(rows.holder.codes) | (np.diff(day, prepend=0) > LONG_GAP)
    growth = np.split(1 + rows["return"], np.flatnonzero(first)[1:])
    rows["close"] = START * np.concatenate([np.cumprod(part) for part in growth])
    rows.refuse(np.roll(rows["close"] == 0, 1) & ~changes(rows.holder.codes), "a return follows one of -100%")
    base = rows.only("symbol", "id").take(np.flatnonzero(first))
    base["date"], base["close"] = days[day[first] - 1], np.full(len(base), START)
    return sort(stack([base, rows]))


def _before(days: Dates) -> np.datetime64:
    """The date before the first, at the data's own spacing."""
    spacing = int(np.median(np.diff(days).astype(int))) if len(days) > 1 else 1
    if spacing < 28:
        new_year = days[0].astype("datetime64[Y]").astype(days.dtype)
        weekday = np.busday_offset(days[0] - DAY, 0, "backward", holidays=[new_year])
        return days[0] - spacing * DAY if spacing > 4 else weekday
    month = days[0].astype("datetime64[M]") - np.timedelta64(round(spacing / 30.44), "M")
    starts_month = days[0] - days[0].astype("datetime64[M]") < np.timedelta64(7, "D")
    return month.astype(days.dtype) if starts_month else (month + np.timedelta64(1, "M")).astype(days.dtype) - DAY
