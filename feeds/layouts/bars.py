"""Turn each table of prices or returns into bars as traded and their actions, in the way that its columns call for."""

from __future__ import annotations

import re
from typing import get_args

import numpy as np

from nextopen.feeds.layouts import crsp, returns, tables
from nextopen.feeds.layouts.prices import Restorer
from nextopen.feeds.names import UNADJUSTED
from nextopen.feeds.options import Options
from nextopen.feeds.reconcile.opens import check_runs
from nextopen.feeds.reconcile.splits import CLEAR, bar_of, hides_splits
from nextopen.feeds.rows import DATES, TEXT, Rows, changes, codes_in, distinct, keys, sort, stack, where
from nextopen.market.dataset import Basis, Origin
from nextopen.support.errors import DataError

COLUMNS = ("date", "symbol", "id", "open", "high", "low", "close", "volume")


def build_bars(
    found: dict[str, list[Rows]],
    options: Options,
    notes: list[str],
    checked: set[str],
    stated: dict[str, Basis],
    hindsight: bool,
) -> tuple[Rows, Rows, list[Rows], Basis]:
    """Bars as traded, all actions, the characteristics that came with the prices, and the least exact basis."""
    listed = [part for rows in found["actions"] for part in tables.listed_actions(rows)]
    listed = listed or [Rows({"date": DATES, "symbol": TEXT, "kind": TEXT}, Origin("actions"))]
    actions = tables.without_repeats(listed)
    if "symbol" in actions and "id" in actions and not any("id" in rows for rows in found["bars"]):
        del actions.columns["id"]  # a vendor's number for the event
    parts, characteristics, bases = [], [], []
    for rows in _with_fields(found["bars"], found["fields"]):
        if not len(rows):
            raise DataError(f"{rows.origin.file} has a header but no rows")
        files = rows.origin.files.names if rows.origin.files else [rows.origin.file]
        bases += [stated[file] for file in files if file in stated]
        if rows.origin.file not in checked or not _is_contract(rows) or options.prices:
            rows, actions, basis = _as_traded(rows, actions, found, options, notes, hindsight)
            bases.append(basis)
        if "open" in rows and np.isnan(rows["open"][0]) and np.isnan(rows["open"]).all():
            del rows.columns["open"]
        characteristics += tables.characteristics_in_bars(rows)
        parts.append(rows.only(*COLUMNS))
    if closes_only := [rows for rows in parts if "open" not in rows and any("open" in other for other in parts)]:
        advice = "give its opens, or leave out everyone's with --read columns=open:ignore"
        raise DataError(
            f"{closes_only[0].origin.file} has no opens while other files do, so it could never trade: {advice}"
        )
    if any("id" in rows for rows in parts):
        for rows in parts:
            rows["id"] = rows.holder
    return stack(parts), actions, characteristics, max(bases, key=get_args(Basis).index)


def _is_contract(rows: Rows) -> bool:
    """Whether these are the columns of a dataset's `bars`, which promise prices as traded."""
    named = all(role == name and role in COLUMNS for role, name in rows.headers.items())
    return named and {"symbol", "close"} <= set(rows.headers)


def _is_no_identity(rows: Rows) -> bool:
    """Whether the ids number the rows, or are one word for all of a day's symbols."""
    ids, symbols = len(rows["id"].names), len(rows["symbol"].names)
    return ids == len(rows) > symbols or (ids == 1 < symbols and len(np.unique(rows["date"])) < 0.6 * len(rows))


def _as_traded(
    rows: Rows, actions: Rows, found: dict[str, list[Rows]], options: Options, notes: list[str], hindsight: bool
) -> tuple[Rows, Rows, Basis]:
    file = rows.origin.file
    if "symbol" in rows and "id" in rows and _is_no_identity(rows):
        del rows.columns["id"]
        notes.append(f"{file}: the id does not tell assets apart, so it was not taken for a permanent id.")
    is_contract = _is_contract(rows)
    if not is_contract and "date" in rows.headers:
        names = (
            role if role.replace("_", "") == name or not name else f"{role} ({name})"
            for role, name in rows.headers.items()
        )
        notes.append(f"{file}: read the columns {', '.join(names)}.")
    rows["symbol"] = rows["symbol"] if "symbol" in rows else rows["id"]

    if not {"close", "adj_close"} & set(rows.columns) or _has_total_returns(rows, notes):
        priced = "close" in rows
        bars, implied = _from_returns(rows, found["delistings"], options, notes)
        if "return" in bars:
            actions = _without_earned(actions, bars, notes)
        return bars, tables.without_repeats([actions, *implied]), "recovered" if priced else "index"
    total_return = "close" not in rows
    if total_return:
        _use_adjusted(rows, notes)
    elif "adj_factor" in rows and "adj_close" not in rows:
        rows = _use_factor(sort(rows))
    elif rows.headers.get("adj_close") == "close" and rows.headers["close"] in UNADJUSTED.split():
        # All but the unadjusted close is in today's shares.
        factor = rows["close"] / rows["adj_close"]
        if "dividend" in rows and not options.dividends:
            rows["dividend"] = (rows["dividend"] * factor).round(5)
        if rows.headers.get("volume") == "volume":
            rows["volume"] = (rows["volume"] / factor).round()
    own = tables.listed_actions(rows)
    rows = rows.take(~np.isnan(rows["close"]) | (~np.isnan(rows["open"]) if "open" in rows else False))
    if np.isnan(rows["close"]).all():
        raise DataError(f"{file}: there are no closing prices")
    by_contract = all("kind" in table.headers for table in found["actions"])
    believed = is_contract and by_contract and options.prices in (None, "as-traded") and not options.dividends
    # In a replay, a later row must never change an earlier one, so doubts about these splits are left to the audit.
    if believed and not (hindsight and not options.prices and hides_splits(rows, actions, notes)):
        if not options.prices:
            check_runs(rows, 20)
        # A bare table of prices could be anything, unless it is called `bars` or comes with a table of actions.
        promised = options.prices or found["actions"] or re.search(r"(?i)(^|[/\\ ])bars(\.|$)", file)
        return rows, actions, "as-traded" if promised else "adjusted"
    actions = tables.without_repeats(
        [actions, *(distinct(sort(part.take(_held(part, rows))), ("amount",)) for part in own)]
    )
    restorer = Restorer(rows, actions, options, total_return)
    return *restorer.restore(notes), restorer.basis()


def _without_earned(actions: Rows, bars: Rows, notes: list[str]) -> Rows:
    """Total returns hold every split and dividend, so those of another table would count twice."""
    kept = np.ones(len(actions), np.bool_)
    for kind in ("split", "dividend"):
        kept[bar_of(bars, actions, kind)[0]] = False
    if not kept.all():
        notes.append(f"{actions.origin.file}: in the total returns already, so not counted again: {(~kept).sum():,}.")
    return actions.take(kept)


def _held(actions: Rows, bars: Rows) -> np.ndarray:
    """Whether each action is for an asset that has a price at all."""
    return np.bincount(bars.holder.codes, minlength=len(bars.holder.names))[actions.holder.codes] > 0


def _has_total_returns(rows: Rows, notes: list[str]) -> bool:
    if crsp.is_crsp(rows):
        return "close" in rows
    if "return" not in rows or {"adj_close", "dividend", "split"} & set(rows.columns):
        return False
    if (unit := crsp.return_unit(rows)) is None:
        notes.append(f"{rows.origin.file}: the returns do not follow the closes, and were left out.")
        return False
    rows["return"] = rows["return"] * unit
    return True


def _from_returns(rows: Rows, exits: list[Rows], options: Options, notes: list[str]) -> tuple[Rows, list[Rows]]:
    if crsp.is_crsp(rows):
        rows = crsp.tidy(rows)
        if "return" not in rows and "adj_factor" in rows and "cumulative_factor" in rows:  # Compustat's total return
            level = rows["close"] * rows["adj_factor"] / rows["cumulative_factor"]
            rows["return"] = np.where(changes(rows.holder.codes), np.nan, level / np.roll(level, 1) - 1)
    elif "close" not in rows and "date" in rows.headers:  # those of a wide table are fractions by now
        rows["return"] = returns.as_fractions(rows["return"], options.values, rows.origin.file, notes)
    if "close" in rows:
        bars, actions = crsp.actions_in_returns(rows, notes)
    else:
        listed = ~where(rows.get("delisting_flag", TEXT), "Y".__eq__)
        bars = returns.compound(rows.only("date", "symbol", "id", "return", "volume", "roa", "cap").take(listed))
        actions = [tables.action_rows(bars, "delist", bars["close"] == 0, bars["close"])]
        bars = bars.take(bars["close"] != 0)
    if not len(bars):
        raise DataError(f"{rows.origin.file}: there are no closing prices")
    if {"delisting_return", "delisting_code", "delisting_flag"} & set(rows.columns):
        exits = [rows]
    return bars, actions + [crsp.delistings(bars, table, options, notes) for table in exits]


def _use_adjusted(rows: Rows, notes: list[str]) -> None:
    """The adjusted close is the only one, so other prices are of use only if they are adjusted too."""
    rows["close"] = rows.columns.pop("adj_close")
    if "open" in rows and "adj_open" not in rows:
        notes.append(f"{rows.origin.file}: only the close is adjusted, so the opens were left out.")
    for role in ("open", "high", "low"):
        rows.columns.pop(role, None)
    if "adj_open" in rows:
        rows["open"] = rows["adj_open"]


def _use_factor(rows: Rows) -> Rows:
    """Vendors multiply or divide by their factor, or give it on the day of a split alone."""
    factor, same = rows["adj_factor"], ~changes(rows.holder.codes)
    rows.refuse(factor <= 0, "the adjustment factor must be above zero")
    lone = (factor != 1) & (np.roll(factor, 1) == 1) & (np.roll(factor, -1) == 1) & same & np.roll(same, -1)
    if lone.sum() > (factor != 1).sum() / 2:
        # Tokyo's stands on the last day before the split.
        at, moves = np.flatnonzero(lone), np.abs(np.diff(np.log(rows["close"])))
        early = np.nansum(moves[at]) > 3 * np.nansum(moves[at - 1]) + CLEAR * len(at)
        rows["split"] = rows.columns.get("split", np.where(same, np.roll(factor, 1), 1) if early else factor)
        return rows
    # The right way round, its steps cancel those of the price.
    together = np.nansum((np.diff(np.log(factor)) * np.diff(np.log(rows["close"])))[same[1:]])
    falling = (np.diff(factor)[same[1:]] < 0).sum() > (np.diff(factor)[same[1:]] > 0).sum()
    divides = together > 0 if abs(together) > 0.02 else falling
    rows["adj_close"] = rows["close"] / factor if divides else rows["close"] * factor
    return rows


def _with_fields(parts: list[Rows], fields: list[Rows]) -> list[Rows]:
    """Join wide tables of opens, volumes and the like to the wide table of closes."""

    def wide(role: str) -> list[Rows]:
        return [rows for rows in parts if rows.headers == {role: "cells"}]

    closes = wide("close") or wide("adj_close")
    fields = fields + (wide("adj_close") if wide("close") else [])
    if not fields:
        return parts
    if not closes:
        raise DataError(f"{fields[0].origin.file}: there is no table of closes of the same shape to go with it")
    bars = stack(closes)
    key = keys(bars["symbol"].codes, bars["date"])
    order = np.argsort(key, kind="stable")
    for rows in fields:
        (role,) = rows.headers
        rows = rows.take(~np.isnan(rows[role]))
        wanted = keys(codes_in(rows["symbol"], bars["symbol"].names), rows["date"])
        at = order[np.searchsorted(key, wanted, sorter=order).clip(max=len(key) - 1)]
        rows.refuse(key[at] != wanted, f"this {role} has no date and symbol to match in {bars.origin.file}")
        bars[role] = bars.get(role)
        bars[role][at] = rows[role]
    return [bars, *(rows for rows in parts if not any(rows is other for other in closes + fields))]
