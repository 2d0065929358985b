"""Which kind of table a sheet is, and its cells as long rows: one for each date and symbol."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np

from nextopen.feeds.formats.dates import is_date, to_text
from nextopen.feeds.formats.numbers import MISSING, is_number, to_numbers
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.layouts import evidence
from nextopen.feeds.layouts.columns import (
    check_unused,
    first_cells,
    holds_words,
    is_dates,
    key_places,
    places_of,
    typed,
)
from nextopen.feeds.layouts.returns import interpret, is_french
from nextopen.feeds.names import (
    ACTION_KIND_WORDS,
    ACTION_WORDS,
    DATE_ROLES,
    INDEX_WORDS,
    LABEL_WORDS,
    PRICE_ROLES,
    TABLES,
    is_unnamed,
    plain,
    role_of,
)
from nextopen.feeds.options import Options
from nextopen.feeds.rows import DATES, LABEL, NUMBER, Column, Rows, changes, is_empty, respell, stack
from nextopen.market.dataset import Text

KEYS = ("date", "symbol", "id")
CHARACTERISTICS = ("shares", "cap", "roa")
_QUOTES = ("open", "high", "low", "volume")
_EVENTS = ("dividend", "capital_gain", "split", "split_to", "split_from", "pay_date")
_DELISTING = ("delisting_return", "delisting_code", "delisting_kind")
_CRSP = ("share_class", "cumulative_factor", "factor", "distribution", "delisting_flag", *_DELISTING)
_ADJUSTMENT = ("adj_open", "adj_close", "adj_factor", "scaled_close", "prev_close", "return")
_BAR_FIELDS = (*_QUOTES, "close", "turnover", "series", *_ADJUSTMENT, *_EVENTS, *CHARACTERISTICS, *_CRSP)
TICKER_LENGTH = 4  # A longer header that names a role, such as CLOSE, is no ticker.
# The columns that each kind of table uses.
USES = {
    "bars": (*KEYS, *_BAR_FIELDS),
    "actions": (*KEYS, "kind", "ratio", "amount", "value", "other", *_EVENTS),
    "delistings": (*KEYS, *_DELISTING),
    "members": (*KEYS, "start", "end", "kind", "member"),
    "characteristics": (*KEYS, "filed", "period", *CHARACTERISTICS),
    "weights": ("date", "symbol", "weight", "side"),
}
# What a table with a column for each symbol is, by what its cells hold. `fields` are joined to the closes.
_WIDE = dict.fromkeys(PRICE_ROLES, "bars") | dict.fromkeys((*_QUOTES, "adj_open"), "fields")
_WIDE |= dict.fromkeys(CHARACTERISTICS, "characteristics") | {"dividend": "actions", "split": "actions"}
_WIDE |= {"member": "members", "weight": "weights"}


def understand(sheet: Sheet, options: Options, kind: str | None, notes: list[str]) -> tuple[str, Rows]:
    """A sheet's kind, unless that is given, and its rows. Dates are left as written."""
    sheet = _split_headers(_without_blank_columns(sheet), options)
    if not DATE_ROLES & set(places := places_of(sheet, options)) and not (kind or sheet.tickers or _runs_across(sheet)):
        sheet = _with_made_up_dates(sheet, places, options)
        places = places_of(sheet, options)
    kind = kind or (sheet.label if sheet.label in TABLES else None)
    if sheet.tickers:
        return "bars", _by_ticker(sheet, options)
    if kind not in ("actions", "characteristics") and not _names_price(sheet, options) and _is_wide(sheet, places):
        return _wide(sheet, places, options, kind, notes)
    is_guess, kind = not kind, kind or _kind(sheet, places)
    rows = _long(sheet, places, options, kind, notes)
    _require(sheet, rows, kind, options)
    if kind == "characteristics" and is_guess and not rows.present((*CHARACTERISTICS, "filed", "period")):
        values = {role: column for role, column in rows.columns.items() if role[0] == NUMBER}
        has_kind = "kind" in places and holds_words(sheet.columns[places["kind"]])
        evidence.check_characteristics(sheet, values, "symbol" in rows or "id" in rows, has_kind)
    _add_implied_columns(sheet, rows, kind, options)
    return kind, rows


def _long(sheet: Sheet, places: dict[str, int], options: Options, kind: str, notes: list[str]) -> Rows:
    """The columns that this kind of table uses, from a sheet that has a column for each field."""
    used = {role: place for role, place in places.items() if role in USES[kind]}
    if kind == "bars":
        check_unused(sheet, used, options)
    labels = _labels(sheet, kind, used, options) if kind in ("bars", "members", "characteristics") else {}
    is_undated = kind == "characteristics" and bool(labels) and not DATE_ROLES & set(used)
    if is_undated:
        used = {role: place for role, place in used.items() if role in KEYS}
        notes.append(f"{sheet.origin.file}: it has no dates, so its labels hold for all time, and no number is read.")
    elif kind == "characteristics":
        used |= _other_numbers(sheet, {*used.values(), *labels.values()}, options, notes)
    headers = {role: sheet.headers[place] for role, place in used.items()}
    if twice := [header for header in headers.values() if plain(header) and sheet.headers.count(header) > 1]:
        raise sheet.error(f"two columns are called {twice[0]!r}")
    rows = Rows(typed(sheet, used, options), sheet.origin, {role: plain(header) for role, header in headers.items()})
    rows.columns |= {role: _label_text(sheet.columns[place], role) for role, place in labels.items()}
    if is_undated:
        rows["date"] = rows.get("date", DATES)
    return rows


def _add_implied_columns(sheet: Sheet, rows: Rows, kind: str, options: Options) -> None:
    """Add what a table says by its name or its shape: its one company, its symbol, or its kind of action."""
    has_symbol, has_id = "symbol" in rows, "id" in rows
    if kind == "bars" and has_symbol and not has_id and _is_one_company(rows, options.symbol_of(sheet.label)):
        rows["id"] = Text.repeated(rows["symbol"][-1], len(rows))  # It has no header, which marks it as ours.
    if not (has_symbol or has_id or (kind == "members" and "date" in rows)):
        rows["symbol"] = Text.repeated(options.symbol_of(sheet.label, sheet.title), len(rows))
    if kind == "actions" and not rows.present(("kind", "dividend", "split")):
        rows["kind"] = Text.repeated("split" if "ratio" in rows else "dividend", len(rows))


def _names_price(sheet: Sheet, options: Options) -> bool:
    return any(options.columns.get(plain(header)) in PRICE_ROLES for header in sheet.headers)


def _is_one_company(rows: Rows, named: str) -> bool:
    """Whether a file has one row a day, under one symbol after another, and its name or previous closes link them."""
    symbols = rows["symbol"]
    if not 1 < len(symbols.names) < 6 or "" in symbols.names or len(to_text(rows["date"]).names) < len(rows):
        return False
    at = np.flatnonzero(changes(symbols.codes))[1:]
    previous, close = rows.get("prev_close"), rows.get("close")
    linked = ((previous[at] == close[at - 1]) | (previous[at - 1] == close[at])).all()
    return len(at) == len(symbols.names) - 1 and (named in symbols.names or bool(linked))


def _with_made_up_dates(sheet: Sheet, places: dict[str, int], options: Options) -> Sheet:
    """Research data sets often number their days. The option `first_date` gives the rows one weekday each."""
    if places.keys() & {"symbol", "id"} or any(map(holds_words, sheet.columns)):
        return sheet
    if not options.first_date:
        first = [
            float(cell) for column in sheet.columns for cell in first_cells(column) if re.fullmatch(r"\d*\.?\d+", cell)
        ]
        gross = " --read values=gross" * bool(first and not places and min(first) > 0.5 and max(first) < 1.5)
        advice = f"if the rows are consecutive trading days, date them with --read first_date=2000-01-03{gross}"
        advice += "" if gross else "; if a column holds dates, name it with --read columns=HEADER:date"
        raise sheet.error(f"no column 'date' among {', '.join(sheet.headers[:12])[:200]}; {advice}")
    dates = np.busday_offset(str(options.first_date), np.arange(len(sheet.columns[0])), roll="forward")
    return replace(sheet, headers=["date", *sheet.headers], columns=[dates, *sheet.columns])


def _without_blank_columns(sheet: Sheet) -> Sheet:
    kept = [
        place
        for place, (header, column) in enumerate(zip(sheet.headers, sheet.columns, strict=True))
        if (header and not header.startswith("Unnamed:")) or not is_empty(column).all()
    ]
    if not kept:
        raise sheet.error("the table has no columns")
    headers, columns = [sheet.headers[place].strip() for place in kept], [sheet.columns[place] for place in kept]
    return replace(sheet, headers=headers, columns=columns, tickers=sheet.tickers and [sheet.tickers[p] for p in kept])


def _split_headers(sheet: Sheet, options: Options) -> Sheet:
    """Split headers such as `AAPL.Close` and `Close_AAPL` into a row of fields and a row of symbols."""

    def split(header: str) -> tuple[str, str] | None:
        cuts = [(header[: cut.start()], header[cut.end() :]) for cut in re.finditer(r"[_.:|, -]+", header)]
        pairs = [pair for cut in cuts for pair in (cut, cut[::-1]) if options.role(pair[0]) in _BAR_FIELDS]
        if not pairs or options.role(header):
            return None
        return max(pairs, key=lambda pair: (not pair[0].isupper(), len(pair[0])))  # LOW is more likely the symbol.

    pairs = [split(header) for header in sheet.headers[1:]]
    if sheet.tickers or not all(pairs) or not any(pair and options.role(pair[0]) in PRICE_ROLES for pair in pairs):
        return sheet
    fields, tickers = zip(*filter(None, pairs), strict=True)
    return replace(sheet, headers=["date", *fields], tickers=["", *(ticker.strip("()' ") for ticker in tickers)])


def _runs_across(sheet: Sheet) -> bool:
    return len(sheet.headers) > 2 and all(map(is_date, sheet.headers[1:]))


def _is_wide(sheet: Sheet, places: dict[str, int]) -> bool:
    """Whether the headers are symbols, a few of which (LOW, OPEN, SYM) may look like the names of fields."""
    if _runs_across(sheet) or "date" not in places:
        return _runs_across(sheet)
    fields = {role: sheet.headers[place] for role, place in places.items() if role not in ("date", "other")}
    for role in {"symbol", "id"} & set(fields):
        if len(fields[role]) > TICKER_LENGTH or not all(map(is_number, first_cells(sheet.columns[places[role]])[:3])):
            return False
    if any(len(fields[role]) > TICKER_LENGTH for role in PRICE_ROLES & set(fields)):
        return False
    tickers = len(sheet.headers) - 1 - len(fields)
    like_tickers = all(header.isupper() and len(header) <= TICKER_LENGTH for header in fields.values())
    few = len(set(_QUOTES) & set(fields)) < 3 and (tickers > len(fields) or not PRICE_ROLES & set(fields))
    return tickers > 10 + len(fields) or (tickers > 0 and like_tickers and few)


def _kind(sheet: Sheet, places: dict[str, int]) -> str:
    """Which of USES a table is, by its columns and then by its name. What is nothing else is characteristics."""
    found = set(places)
    if found & {*PRICE_ROLES, "open"} and not found & {"filed", "period"}:
        return "bars"
    if found & {"delisting_return", "delisting_kind"}:
        return "delistings"
    terms = found & {"dividend", "split", "split_to", "amount", "ratio", "other"}
    is_log = "value" in found and bool(re.search(ACTION_KIND_WORDS, " ".join(sheet.columns[places["kind"]].names)))
    if (terms or is_log or ACTION_WORDS.search(sheet.label)) and not found & {*CHARACTERISTICS, "filed", "period"}:
        return "actions"
    if LABEL_WORDS.search(sheet.label.rpartition("/")[2]) and not found & {"member", "end"}:
        return "characteristics"
    named = bool(INDEX_WORDS.search(sheet.label.rpartition("/")[2]))
    if named or "member" in found or ("start" in found and not found & {*CHARACTERISTICS, "filed"}):
        return "members"
    if "kind" in found and len(found) == len(sheet.headers) and not found & set(CHARACTERISTICS):
        return "actions" if "delist" in "".join(first_cells(sheet.columns[places["kind"]])).lower() else "members"
    return "members" if len(sheet.headers) == 2 and found <= set(KEYS) and len(found) == 2 else "characteristics"


def _require(sheet: Sheet, rows: Rows, kind: str, options: Options) -> None:
    """Refuse a table that lacks a column. Each need is met by any one of several roles."""
    terms = [role for role in ("ratio", "amount") if role in rows]  # If there is only one, it tells the kind.
    terms = terms if len(terms) == 1 and sheet.label != kind else []
    named = [word.lower() for word in ACTION_WORDS.findall(sheet.label)]
    needs = {
        "bars": [("date",), ("close", "adj_close", "return")],
        "actions": [("date",), (*named, "kind", "dividend", "split", *terms)],
        "members": [("start", "date"), ("symbol", "id", *(("start",) if "date" in rows else ()))],
        "characteristics": [("date", "filed", "period")],
        "weights": [("date",), ("symbol",), ("weight",)],
    }.get(kind, [("date",)])
    if sheet.label in TABLES and kind != "members" and not options.symbol:
        needs.append(("symbol", "id"))
    for choices in needs:
        if not any(role in rows for role in choices):
            found = ", ".join(sheet.headers[:12])[:200]
            raise sheet.error(
                f"no column {choices[0]!r} among {found}; name it with --read columns=HEADER:{choices[0]}"
            )


def _labels(sheet: Sheet, kind: str, used: dict[str, int], options: Options) -> dict[str, int]:
    """The columns of labels, each under LABEL and its name: those called so and, among characteristics, any text."""
    takes_any_text, is_dated = kind == "characteristics", bool(DATE_ROLES & set(used))
    if takes_any_text and not is_dated and not {"symbol", "id"} & set(used):
        return {}
    found = {}
    for place, (header, column) in enumerate(zip(sheet.headers, sheet.columns, strict=True)):
        role, is_named = options.role(header), bool(LABEL_WORDS.search(header))
        if place in used.values() or is_unnamed(header) or role == "ignore":
            continue
        may_be_label = is_named or (takes_any_text and role not in DATE_ROLES)
        is_text = may_be_label and holds_words(column) and not is_date(first_cells(column)[0])
        if is_text or (is_named and not is_dated):  # Without dates, a column of sectors may hold codes.
            found[LABEL + header.lower()] = place
    return found


def _label_text(column: Column, role: str) -> Text:
    """A code such as 45 becomes `sector 45`, so that it is text in any file. NA may be North America."""

    def spelled(cell: str) -> str:
        cell = " ".join(cell.split())
        return "" if cell.lower() in MISSING and cell != "NA" else f"{role[1:]} {cell}" if is_number(cell) else cell

    return respell(to_text(column), spelled)


def _other_numbers(sheet: Sheet, used: set[int], options: Options, notes: list[str]) -> dict[str, int]:
    numeric: dict[str, int] = {}
    others = []
    for place, (header, column) in enumerate(zip(sheet.headers, sheet.columns, strict=True)):
        if place not in used and not is_unnamed(header) and options.role(header) != "ignore":
            if holds_words(column) or is_dates(column):
                others.append(header)
            elif numeric.setdefault(NUMBER + header, place) != place:
                raise sheet.error(f"two columns are called {header!r}")
    if others:
        notes.append(f"{sheet.origin.file}: left out what is not a number: {', '.join(others)}.")
    return numeric


def _melt(sheet: Sheet, tables: dict[str, dict[str, Column]], headers: dict[str, str]) -> Rows:
    """One long table from the columns of each symbol."""
    if len({getattr(table["date"], "dtype", None) for table in tables.values()}) > 1:
        tables = {symbol: table | {"date": to_text(table["date"])} for symbol, table in tables.items()}
    parts = [
        Rows({"symbol": Text.repeated(s, len(sheet.columns[0]))} | table, sheet.origin) for s, table in tables.items()
    ]
    if not parts:
        raise sheet.error("no column holds prices")
    rows = stack(parts)
    return Rows(rows.columns, replace(rows.origin, files=None), headers)


def _by_ticker(sheet: Sheet, options: Options) -> Rows:
    """The bars of a table with two header rows, one of fields and one of symbols."""
    used: dict[str, dict[str, int]] = {}
    dates = [sheet.columns[place] for place in key_places(sheet, places_of(sheet, options).get("date", 0))]
    for place, (header, ticker) in enumerate(zip(sheet.headers, sheet.tickers or (), strict=True)):
        role = options.role(header)
        if role in _BAR_FIELDS and used.setdefault(ticker, {}).setdefault(role, place) != place:
            if is_empty(sheet.columns[place]).all():
                continue  # a gap between two symbols
            raise sheet.error(f"two columns hold the {role} of {ticker}")
    headers = {role: plain(sheet.headers[place]) for places in used.values() for role, place in places.items()}
    if not PRICE_ROLES & set(headers):
        raise sheet.error("no column holds closing prices; name it with --read columns=HEADER:close")
    tables = {s: {"date": dates[min(places.values())]} | typed(sheet, places, options) for s, places in used.items()}
    return _melt(sheet, tables, headers)


def _field_in(label: str) -> str | None:
    """What a name such as `adj_close`, `sp500 opens` or `members` says that a wide table holds."""
    name = label.rpartition("/")[2]
    if INDEX_WORDS.search(name):
        return "member"
    words = re.findall(r"[a-z]+", name.lower())
    phrases = ["".join(words), *map("".join, pairwise(words)), *words]
    roles = [
        role_of(phrase) or role_of(phrase.removesuffix("s")) for phrase in phrases if phrase.rstrip("s") != "price"
    ]
    # `high_yield` and `large_cap` describe the assets, so these must be the last word.
    last = role_of(words[-1]) or role_of(words[-1].removesuffix("s")) if words else None
    return next((role for role in roles if role in _WIDE and (role in {*PRICE_ROLES, "open", last, roles[0]})), None)


def _wide(
    sheet: Sheet, places: dict[str, int], options: Options, kind: str | None, notes: list[str]
) -> tuple[str, Rows]:
    """The kind and the rows of a table with a column for each symbol or, if it runs across, for each date."""
    across = _runs_across(sheet)
    keys = key_places(sheet, 0 if across else places["date"])
    field = {"weights": "weight", "members": "member"}.get(kind or "") or _field_in(sheet.label)
    assets = [place for place, header in enumerate(sheet.headers) if not is_unnamed(header)]
    assets = [place for place in assets if options.columns.get(plain(sheet.headers[place])) != "ignore"]
    assets = [place for place in assets if place not in (keys[0], keys[place])]
    if words := [place for place in assets if holds_words(sheet.columns[place])]:
        notes.append(
            f"{sheet.origin.file}: left out what is not a number: {', '.join(sheet.headers[p] for p in words)}."
        )
    assets = [place for place in assets if place not in words]
    names = [sheet.headers[place] for place in assets]
    if list(map(plain, names)) == ["value"]:
        names = [options.symbol_of(sheet.label, sheet.title)]
    if len(set(names)) < len(names):
        raise sheet.error(f"two columns are called {next(name for name in names if names.count(name) > 1)!r}")
    numbers = to_numbers(sheet, assets, options, [("", field or "")] * len(assets))
    if not (across or field or options.values or is_french(sheet, numbers)):
        date_header = plain(sheet.headers[keys[0]])
        evidence.check_symbols(sheet, names, numbers, date_header.isascii() or options.role(date_header) == "date")
    cells = zip(names, assets, numbers, strict=True)
    rows = _melt(sheet, {name: {"date": sheet.columns[keys[place]], "cell": cell} for name, place, cell in cells}, {})
    if across:
        rows["date"], rows["symbol"] = rows["symbol"], to_text(rows["date"])
    values = rows.columns.pop("cell")
    may_describe_assets = field in ("cap", "high", "low", "volume", "dividend", "weight", "member")
    if may_describe_assets and kind in (None, "bars") and options.values:
        field = None  # The user's word on the cells beats a name such as `large cap`.
    if field in (None, *PRICE_ROLES) or (field == "member" and not kind and not np.isin(values[values > 0], 1).all()):
        field, values = interpret(values, field, sheet, options, notes)
    assert field
    rows[field], rows.headers = values, {field: "cells"}
    return _WIDE[field], rows
