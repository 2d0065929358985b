"""Actions, index membership and characteristics, from the shapes in which people keep them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from nextopen.feeds.formats.numbers import ratio_spelling
from nextopen.feeds.names import LAST_DAY_IN, plain
from nextopen.feeds.options import Options
from nextopen.feeds.reconcile.adjust import action_rows
from nextopen.feeds.rows import DATES, LABEL, NUMBER, Rows, changes, is_empty, respell, sort, stack
from nextopen.market.dataset import DAY, NAT, Dates, Text

_KINDS = dict.fromkeys(("cash", "cashdividend", "div", "dividends"), "dividend") | {"spinoff": "spinoff"}
_KINDS |= {"stocksplit": "split", "splits": "split", "delisting": "delist", "delisted": "delist"}
_KINDS |= {"adrratiosplit": "split", "spinoffdividend": "dividend"}
# Sharadar's events that change no holding, or that another of its rows states in full.
_INERT = re.findall(
    r"\w+",
    "listed initiated relation tickerchangefrom tickerchangeto acquisitionby acquisitionof mergerfrom mergerto"
    " spinoff spunofffrom bankruptcyliquidation regulatorydelisting voluntarydelisting",
)


def listed_actions(rows: Rows, bars: Sequence[Rows] = ()) -> list[Rows]:
    """The actions in a table that has a `kind`, or in columns of dividends and splits."""
    if "kind" in rows:
        rows["kind"] = respell(rows["kind"], lambda kind: _KINDS.get(plain(kind), kind.lower()))
        if "ratio" in rows:
            rows["ratio"] = respell(rows["ratio"], ratio_spelling)
        if "dividend" in rows and "amount" not in rows:
            rows["amount"] = rows["dividend"]
        return _from_values(rows, bars) if "value" in rows else [rows]
    found = []
    if "split" in rows:
        rows.refuse(rows["split"] < 0, "a split must be above zero, such as 7 or 0.1")
        found.append(action_rows(rows, "split", (rows["split"] > 0) & (rows["split"] != 1), rows["split"]))
    if "dividend" in rows or "capital_gain" in rows:
        amounts = rows.get("dividend")
        if "capital_gain" in rows:
            # Yahoo counts a fund's capital gain in that day's dividend, unless the dividend is too small to hold it.
            included = (amounts >= rows["capital_gain"]) & (rows.headers.get("split") == "stocksplits")
            amounts = np.where(included, amounts, np.nansum([amounts, rows["capital_gain"]], axis=0))
        rows.refuse(amounts < 0, "a dividend is negative")
        found.append(action_rows(rows, "dividend", amounts > 0, amounts))
    return found


def _from_values(rows: Rows, bars: Sequence[Rows]) -> list[Rows]:
    """A vendor's log of events, such as Sharadar's. It covers all its symbols, and files each under today's."""
    rows = rows.take(~rows["kind"].where(lambda kind: plain(kind) in _INERT))
    last: dict[str, np.datetime64] = {}
    for part in bars:
        days = np.full(len(part.holder.names), NAT)
        np.fmax.at(days, part.holder.codes, part["date"])
        last |= {name: np.fmax(day, last.get(name, NAT)) for name, day in zip(part.holder.names, days, strict=True)}
    rows = rows.take(rows.holder.is_in(last)) if bars else rows
    chosen = {kind: rows["kind"].equals(kind) for kind in ("split", "dividend", "delist")}
    rows.refuse(
        ~np.any(list(chosen.values()), axis=0),
        "this kind of action is not known: give `ratio` and `amount` in place of `value`",
    )
    rows.refuse((chosen["split"] | chosen["dividend"]) & ~(rows["value"] >= 0), "the value is empty or negative")
    # A delisting is dated on the last day of trading, and its value is the company's size, not what holders get.
    after = np.array([last.get(name, NAT) for name in rows.holder.names], NAT.dtype)[rows.holder.codes] + DAY
    rows["date"] = np.where(chosen["delist"] & (after == rows["date"] + DAY), after, rows["date"])
    return [
        action_rows(rows, kind, at, np.where(chosen["delist"], np.nan, rows["value"])) for kind, at in chosen.items()
    ]


def spells(rows: Rows, options: Options, last: np.datetime64, notes: list[str]) -> Rows:
    """Index spells, from spells, from dated lists of members or from a log of changes."""
    if "date" not in rows or ("start" in rows and ("symbol" in rows or "id" in rows)):
        rows["end"] = rows.get("end", DATES)
        if options.end == "last-day-in" or (not options.end and rows.headers.get("end") in LAST_DAY_IN):
            # Such tables close every running spell on the day they were made.
            ends = rows["end"]
            running = (ends >= last) & (ends == np.nanmax(ends)) if not np.isnat(ends).all() else False
            rows["end"] = np.where(running, NAT, ends + DAY)
            notes.append(f"{rows.origin.file}: each spell's end was read as its last day in the index.")
        return rows
    rows.refuse(np.isnat(rows["date"]), "the date is empty")
    is_log = "start" in rows or "kind" in rows
    since: dict[str, tuple[int, np.datetime64]] = {}
    found: list[tuple[str, int, np.datetime64, np.datetime64]] = []
    for date, group in groupby(np.argsort(rows["date"], kind="stable").tolist(), key=rows["date"].__getitem__):
        today = list(group)
        joining, leaving = _logged(rows, today) if is_log else _listed(rows, today, set(since))
        for symbol, row in leaving.items():
            if symbol not in since:
                raise rows.origin.error(row, f"{symbol} leaves the index but never joined: begin with every member")
            found.append((symbol, *since.pop(symbol), date))
        since = {symbol: (row, date) for symbol, row in joining.items()} | since
    found += [(symbol, row, start, NAT) for symbol, (row, start) in since.items()]
    symbols, sources, starts, ends = zip(*found, strict=True) if found else [()] * 4
    origin = rows.only("date").take(np.array(sources, np.intp)).origin
    key = "id" if "id" in rows else "symbol"
    notes.append(f"{rows.origin.file}: {'changes' if is_log else 'lists'} of members, each in force from its date.")
    return Rows({key: Text.of(symbols), "start": np.array(starts, NAT.dtype), "end": np.array(ends, NAT.dtype)}, origin)


def _symbols(column: Text, rows: list[int]) -> dict[str, int]:
    """Each symbol in some cells, which may hold lists, with its row."""
    cells = {column[row]: row for row in rows}
    return {
        name: row for cell, row in cells.items() for part in re.split("[,;|]", cell) if (name := part.strip(" '\"[]"))
    }


def _listed(rows: Rows, today: list[int], members: set[str]) -> tuple[dict[str, int], dict[str, int]]:
    listed = _symbols(rows.holder, [row for row in today if "member" not in rows or rows["member"][row] > 0])
    return listed, dict.fromkeys(sorted(members - set(listed)), today[0])


def _logged(rows: Rows, today: list[int]) -> tuple[dict[str, int], dict[str, int]]:
    if "start" in rows:
        return _symbols(rows["start"], today), _symbols(rows["end"], today) if "end" in rows else {}
    adds = [row for row in today if re.match("(?i)add|join|in$|enter", rows["kind"][row])]
    drops = [row for row in today if re.match("(?i)remov|del|drop|le[af]|out$|exit", rows["kind"][row])]
    if others := sorted(set(today) - set(adds) - set(drops)):
        raise rows.origin.error(others[0], f"{rows['kind'][others[0]]!r} is neither add nor remove")
    return _symbols(rows.holder, adds), _symbols(rows.holder, drops)


def dated_characteristics(rows: Rows, options: Options, notes: list[str]) -> Rows:
    """Dated by when the figures became known, never by the end of their period."""
    if "filed" in rows or "date" not in rows:
        # A filing may come after the close.
        known: Dates = rows.get("filed", DATES) + DAY
        period = rows["period"] if "period" in rows else rows.get("date", DATES)
        if (guessed := np.isnat(known) & ~np.isnat(period)).any():
            notes.append(
                f"{rows.origin.file}: {guessed.sum():,} rows count as known {options.lag} days after their period."
            )
        rows["date"] = np.where(guessed, period + options.lag * DAY, known)
        # Of several periods published together, the latest holds.
        rows = sort(rows.take(np.argsort(period, kind="stable")) if len(rows) else rows)
        rows = rows.take(np.roll(changes(rows.holder.codes) | changes(rows["date"]), -1))
    items = {plain(role): column for role, column in rows.columns.items() if role[0] == NUMBER}
    for income, assets in (("niq", "atq"), ("ibq", "atq"), ("ni", "at")):
        if "roa" not in rows and income in items and assets in items:
            rows["roa"] = items[income] / np.where(items[assets] > 0, items[assets], np.nan)
            notes.append(f"{rows.origin.file}: roa is {income} / {assets}.")
    return rows


def characteristics_in_bars(bars: Rows) -> list[Rows]:
    """Share counts and the like that repeat on every bar. Keep each change, and a row a year so that none expires."""
    names = [role for role in ("shares", "roa", *["cap"] * ("shares" not in bars)) if role in bars]
    if not names:
        return []
    rows = sort(bars.only("date", "symbol", "id", *names))
    news = changes(rows.holder.codes) | changes(rows["date"].astype("datetime64[Y]"))
    for name in names:
        rows[name] = rows[name] if name == "roa" else np.where(rows[name] > 0, rows[name], np.nan)
        news |= changes(rows[name]) & ~is_empty(rows[name])
    return [rows.take(news)]


def labels_taken_from(rows: Rows) -> list[Rows]:
    """Take the labels out of a table of bars or members, and keep a row wherever one changes.

    The labels of a symbol's first spell in the index get no date, and so also hold before it.
    """
    if not (roles := [role for role in rows.columns if role[0] == LABEL]) or not {"symbol", "id"} & set(rows.columns):
        return []
    labels, are_spells = rows.only("symbol", "id", *roles), "date" not in rows
    labels["date"] = rows["start" if are_spells else "date"]
    rows.columns = {role: column for role, column in rows.columns.items() if role not in roles}
    labels = sort(labels)
    is_first = changes(labels.holder.codes)
    if are_spells:
        labels["date"] = np.where(is_first, NAT, labels["date"])
    return [labels.take(np.any([is_first, *(changes(labels[role].codes) for role in roles)], axis=0))]


def without_repeats(parts: list[Rows]) -> Rows:
    """Join tables of actions. Where several list an action of one kind, symbol and date, the first table's is kept."""
    actions = stack(parts)
    if len(parts) == 1 or "symbol" not in actions:
        return actions
    source = np.repeat(np.arange(len(parts)), [len(part) for part in parts]).tolist()
    names = zip(actions["symbol"].codes.tolist(), actions["date"].tolist(), actions["kind"].codes.tolist(), strict=True)
    firsts: dict[object, int] = {}
    kept = np.array([firsts.setdefault(name, part) == part for name, part in zip(names, source, strict=True)], bool)
    return actions.take(kept | actions["symbol"].where(lambda symbol: not symbol))
