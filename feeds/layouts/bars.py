"""Turn each table of prices or returns into bars as traded and their actions, in the way that its columns call for."""

from __future__ import annotations

import re
from typing import get_args

import numpy as np

from nextopen.feeds.faults import Faults
from nextopen.feeds.layouts import crsp, returns, tables, vendors
from nextopen.feeds.names import PRICES
from nextopen.feeds.options import Options
from nextopen.feeds.reconcile.adjust import action_rows, bar_of
from nextopen.feeds.reconcile.opens import check_runs
from nextopen.feeds.reconcile.source import hides_splits, reconcile
from nextopen.feeds.rows import DATES, TEXT, Rows, changes, codes_in, distinct, keys, may_repeat, sort, stack
from nextopen.market.dataset import Basis, Origin
from nextopen.support.errors import DataError

COLUMNS = ("date", "symbol", "id", "open", "high", "low", "close", "volume")


class BarBuilder:
    """Takes each table of prices or returns in turn, and gathers bars as traded, actions and characteristics.

    With `hindsight`, prices in the dataset's own format are compared with their splits, and not simply believed.
    """

    def __init__(
        self, found: dict[str, list[Rows]], options: Options, notes: list[str], faults: Faults, hindsight: bool
    ) -> None:
        self.found, self.options, self.notes, self.faults, self.hindsight = found, options, notes, faults, hindsight
        listed = [part for rows in found["actions"] for part in tables.listed_actions(rows, found["bars"])]
        self.actions = tables.without_repeats(
            listed or [Rows({"date": DATES, "symbol": TEXT, "kind": TEXT}, Origin("actions"))]
        )
        bars_have_ids = any("id" in rows.headers for rows in found["bars"])
        if "symbol" in self.actions and "id" in self.actions and not bars_have_ids:
            del self.actions.columns["id"]  # It is a vendor's number for the event.
        self.characteristics: list[Rows] = []
        self.basis: Basis = "as-traded"  # The least exact of any table.

    def build(self, checked: set[str], stated: dict[str, Basis]) -> Rows:
        """`checked` names the files that `write_dataset` wrote. `stated` has the basis that manifests give files."""
        parts = []
        for rows in _with_fields(self.found["bars"], self.found["fields"]):
            bases = [stated[file] for file in rows.files() if file in stated]
            if rows.origin.file not in checked or not _has_own_columns(rows) or self.options.prices:
                rows, basis = self._as_traded(rows)
                bases.append(basis)
            self.basis = max([self.basis, *bases], key=get_args(Basis).index)
            if len(rows := self.faults.sound(rows)):
                if "open" in rows and np.isnan(rows["open"][0]) and np.isnan(rows["open"]).all():
                    del rows.columns["open"]
                self.characteristics += tables.characteristics_in_bars(rows)
                parts.append(rows.only(*COLUMNS))
        if closes_only := [rows for rows in parts if "open" not in rows and any("open" in other for other in parts)]:
            advice = "give its opens, or leave out everyone's with --read columns=open:ignore"
            raise DataError(
                f"{closes_only[0].origin.file} has no opens while other files do, so it could never trade: {advice}"
            )
        for rows in parts if any("id" in rows for rows in parts) else ():
            rows["id"] = rows.holder
        return self.faults.sound(stack(parts)) if parts else Rows({"symbol": TEXT}, Origin("bars"))

    def _as_traded(self, rows: Rows) -> tuple[Rows, Basis]:
        """One table's bars and their basis. The actions found on the way go to `self.actions`."""
        file, options, notes = rows.origin.file, self.options, self.notes
        if "symbol" in rows and "id" in rows.headers and _is_no_identity(rows):
            del rows.columns["id"]
            notes.append(f"{file}: the id does not tell assets apart, so it was not taken for a permanent id.")
        has_own_columns, is_called_bars = _has_own_columns(rows), bool(re.search(r"(?i)(^|[/\\ ])bars(\.|$)", file))
        if not has_own_columns and "date" in rows.headers:
            names = (
                role if role.replace("_", "") == name or not name else f"{role} ({name})"
                for role, name in rows.headers.items()
            )
            notes.append(f"{file}: read the columns {', '.join(names)}.")
        rows["symbol"] = rows["symbol"] if "symbol" in rows else rows["id"]
        is_priced = bool({"close", "adj_close"} & set(rows.columns))
        if not is_priced or (crsp.is_crsp(rows) and "close" in rows):
            bars, implied = _from_returns(rows, self.found["delistings"], options, notes)
            actions = _without_earned(self.actions, bars, notes) if "return" in bars else self.actions
            self.actions = tables.without_repeats([actions, *implied])
            return bars, "recovered" if is_priced else "index"

        options = options if "close" in rows else options.model_copy(update={"prices": "adjusted"})
        rows = vendors.with_adjusted_close(
            vendors.one_series(rows, options, notes) if "series" in rows else rows, options, notes
        )
        if not (has_own_columns and is_called_bars):  # `Market` refuses what is wrong in a dataset's own table.
            rows = vendors.without_marks(rows, self.faults)
        own = tables.listed_actions(rows)
        if len(rows) and np.isnan(rows["close"][0]) and np.isnan(rows["close"]).all():
            raise DataError(f"{file}: there are no closing prices")
        rows = rows.take(~np.isnan(rows["close"]) | (~np.isnan(rows["open"]) if "open" in rows else False))
        if not len(rows) or (has_own_columns and self._is_believed(rows)):
            if self.hindsight and not is_called_bars and len(rows) and may_repeat(rows):
                rows = distinct(sort(rows), (*PRICES, "volume"), self.faults.add)
            # A bare table of prices could be anything, unless it is called `bars` or comes with a table of actions.
            return rows, "as-traded" if options.prices or self.found["actions"] or is_called_bars else "adjusted"
        return self._reconciled(rows, own, options)

    def _is_believed(self, rows: Rows) -> bool:
        """In a replay no later row may change an earlier one, so the dataset's own tables are taken as traded."""
        options = self.options
        are_own_actions = all(table.headers.get("kind") and "value" not in table for table in self.found["actions"])
        if options.dividends or not are_own_actions:
            return False
        if options.prices or "id" in rows.columns.keys() - rows.headers:
            return options.prices == "as-traded"
        if self.hindsight and hides_splits(rows, self.actions, self.notes):
            return False
        if "open" in rows:
            check_runs(rows, run=20, faults=self.faults)
        return True

    def _reconciled(self, rows: Rows, own: list[Rows], options: Options) -> tuple[Rows, Basis]:
        if "volume" in rows:
            vendors.in_shares(rows)
        returns.check_stated(rows, self.notes)
        compared = (*PRICES, "volume", "adj_close", "dividend", "split")
        bars = self.faults.sound(distinct(sort(rows), compared, self.faults.add))
        if not len(bars):
            return bars, "as-traded"
        priced = np.bincount(bars.holder.codes, minlength=len(bars.holder.names)) > 0
        own = [distinct(sort(part.take(priced[part.holder.codes])), ("amount",), self.faults.add) for part in own]
        self.actions, basis = reconcile(
            bars, tables.without_repeats([self.actions, *own]), options, self.faults, self.notes
        )
        if "id" in bars.columns.keys() - bars.headers:  # It only held one company's symbols together.
            self.actions = stack([self.faults.sound(self.actions), vendors.renames(bars := self.faults.sound(bars))])
            bars.columns.pop("id"), self.actions.columns.pop("id", None)
        return bars, basis


def _has_own_columns(rows: Rows) -> bool:
    """Whether these are the columns of a dataset's `bars`, which promise prices as traded."""
    named = all(role == name and role in COLUMNS for role, name in rows.headers.items())
    return named and {"symbol", "close"} <= set(rows.headers)


def _is_no_identity(rows: Rows) -> bool:
    """Whether the ids number the rows, or are one word for all of a day's symbols."""
    ids, symbols = len(rows["id"].names), len(rows["symbol"].names)
    return ids == len(rows) > symbols or (ids == 1 < symbols and len(np.unique(rows["date"])) < 0.6 * len(rows))


def _without_earned(actions: Rows, bars: Rows, notes: list[str]) -> Rows:
    """Total returns hold every split and dividend, so those of another table would count twice."""
    kept = np.ones(len(actions), np.bool_)
    for kind in ("split", "dividend"):
        kept[bar_of(bars, actions, kind)[0]] = False
    if not kept.all():
        notes.append(f"{actions.origin.file}: in the total returns already, so not counted again: {(~kept).sum():,}.")
    return actions.take(kept)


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
        bars = returns.compound(
            rows.only("date", "symbol", "id", "return", "volume", "roa", "cap").take(~crsp.is_exit(rows))
        )
        actions = [action_rows(bars, "delist", bars["close"] == 0, bars["close"])]
        bars = bars.take(bars["close"] != 0)
    if not len(bars):
        raise DataError(f"{rows.origin.file}: there are no closing prices")
    if {"delisting_return", "delisting_code", "delisting_flag"} & set(rows.columns):
        exits = [rows, *exits]
    return bars, actions + ([crsp.delistings(bars, exits, options, notes)] if exits else [])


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
