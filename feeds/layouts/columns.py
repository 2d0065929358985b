"""What a sheet's columns mean, going by their headers and their cells."""

from __future__ import annotations

import re

from nextopen.feeds.formats.dates import is_date, to_text
from nextopen.feeds.formats.numbers import MISSING, is_number, to_numbers, to_ratios
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.names import (
    ACTION_WORDS,
    DATE_ROLES,
    INITIALS,
    PRICE_ROLES,
    RANK,
    SUSPECT,
    TEXT_ROLES,
    UNADJUSTED,
    UNITS,
    plain,
)
from nextopen.feeds.options import Options
from nextopen.feeds.rows import NUMBER, Column, is_empty
from nextopen.market.dataset import Text


def places_of(sheet: Sheet, options: Options) -> dict[str, int]:
    """The column for each meaning."""
    names = [plain(header) for header in sheet.headers]
    initials = INITIALS if set("ohlc") <= set(names) and len(names) < 12 else {}
    places: dict[str, int] = {}
    for place in sorted(range(len(names)), key=lambda place: RANK.get(names[place], -1)):
        role = options.role(sheet.headers[place]) or initials.get(names[place])
        if role and role != "ignore":
            places.setdefault(role, place)
    unadjusted = "close" in places and names[places["close"]] in UNADJUSTED.split()
    if unadjusted and "close" in names and options.role("close") == "close":
        places["scaled_close"] = names.index("close")
    if named := ACTION_WORDS.search(sheet.label):
        for place in (place for place, name in enumerate(names) if name in ("value", "factor")):
            places.setdefault(named[1].lower(), place)
    has_kinds = "kind" in places and not PRICE_ROLES & set(places)
    if has_kinds and "value" in names and holds_words(sheet.columns[places["kind"]]):
        places["value"] = names.index("value")  # Each row's kind tells whether it is an amount or a ratio.
    if "prccd" in names and "period" in places:  # Compustat has one name for days and for fiscal periods
        places.setdefault("date", places.pop("period"))
    _find_dates(sheet, names, places)
    if "" in names and "date" in places and not {"symbol", "id"} & set(places) and PRICE_ROLES & set(places):
        # A frame's index may have no name. Words are symbols if the dates repeat.
        place, dates = names.index(""), to_text(sheet.columns[places["date"]])
        if place != places["date"] and holds_words(sheet.columns[place]) and len(dates.names) < 0.6 * len(dates):
            places["symbol"] = place
    return places


def _find_dates(sheet: Sheet, names: list[str], places: dict[str, int]) -> None:
    """Go by the cells if no header names the dates, or the one that does holds none: DAY may be a ticker."""
    doubtful = "date" in places and not _holds_dates(sheet.columns[places["date"]])
    if DATE_ROLES & set(places) and not doubtful:
        return
    free = [place for place in range(len(names)) if place not in places.values()]
    if dated := [place for place in free if _holds_dates(sheet.columns[place])]:
        places["date"] = dated[0]
    elif places.get("symbol") == 0 and _holds_dates(sheet.columns[0]):  # It was the caption of a row of symbols.
        places["date"] = places.pop("symbol")
    elif 0 in free and names[0] in ("", "year") and not doubtful:
        places["date"] = 0


def first_cells(column: Column) -> list[str]:
    return [name for name in (column if isinstance(column, Text) else to_text(column[:20])).names[:20] if name.strip()]


def is_dates(column: Column) -> bool:
    return not isinstance(column, Text) and column.dtype.kind == "M"


def _holds_dates(column: Column) -> bool:
    return is_dates(column) or any(map(is_date, first_cells(column)[:1]))


def holds_words(column: Column) -> bool:
    """Whether a column has text, and no number. Flags such as `yes` count as numbers."""
    if not isinstance(column, Text):
        return False
    cells = {name.strip().lower() for name in column.names} - MISSING - {"true", "false", "yes", "no"}
    return bool(cells) and not any(map(is_number, cells))


def check_unused(sheet: Sheet, used: dict[str, int], options: Options) -> None:
    """Refuse an unknown column that may hold dividends, splits or an adjusted close, as returns would miss them."""
    if "adj_close" in used or "return" in used:
        return
    for header, column in zip(sheet.headers, sheet.columns, strict=True):
        for role, pattern in SUSPECT.items() if not options.role(header) else ():
            if role not in used and re.match(pattern, plain(header)) and not is_empty(column).all():
                advice = f"say so with --read 'columns={header}:{role}', or else 'columns={header}:ignore'"
                raise sheet.error(f"column {header!r} may be the {role}: {advice}")


def key_places(sheet: Sheet, first: int) -> list[int]:
    """Where each column's dates are. Terminals paste every symbol beside dates of its own, under the same header."""
    names = [plain(header).rstrip("s0123456789") for header in sheet.headers]  # pandas writes Date.1
    places = [first]
    for place, column in enumerate(sheet.columns):
        places.append(place if names[place] == names[first] and _holds_dates(column) else places[-1])
    return places[1:]


def typed(sheet: Sheet, used: dict[str, int], options: Options) -> dict[str, Column]:
    """The `used` columns by role, as numbers or text. Dates are left as written."""
    numeric = {role: place for role, place in used.items() if role not in TEXT_ROLES | DATE_ROLES | {"split"}}
    names = {role: plain(sheet.headers[place]) for role, place in numeric.items()}
    numbers = to_numbers(sheet, list(numeric.values()), options, [(name, role) for role, name in names.items()])
    columns = {role: sheet.columns[place] for role, place in used.items()}
    for (role, name), values in zip(names.items(), numbers, strict=True):
        columns[role] = values * UNITS[name] if name in UNITS and role[0] != NUMBER else values
    if "split" in used:
        columns["split"] = to_ratios(columns["split"], sheet.origin)
    elif "split_to" in used and "split_from" in used:
        columns["split"] = columns["split_to"] / columns["split_from"]
    return columns | {role: to_text(columns[role]) for role in TEXT_ROLES & set(used)}
