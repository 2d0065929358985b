"""Merging characteristics, labels and series."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace

import numpy as np

from nextopen.feeds.reconcile.merging.changes import Change, Changes
from nextopen.feeds.reconcile.merging.pairs import Pairs
from nextopen.market.dataset import CharacteristicTable, SeriesTable, Text
from nextopen.market.series import MarketSeries
from nextopen.market.tables import concatenate, take


def merge_characteristics(
    stored: CharacteristicTable | None, new: CharacteristicTable | None, complete: bool, changes: Changes
) -> CharacteristicTable | None:
    if stored is None or new is None:
        changes.added["characteristics"] += len(new.date) if new else 0
        return new or stored
    kept, taken = dict(stored.values), dict(new.values)
    for name in stored.values.keys() & new.values.keys():
        ours, theirs = (np.flatnonzero(~np.isnan(table.values[name])) for table in (stored, new))
        if not len(ours) or not len(theirs):
            continue
        pairs = Pairs(take(stored, ours, with_origin=False), take(new, theirs, with_origin=False))
        old_rows, new_rows = ours[pairs.new_row >= 0], theirs[pairs.new_row[pairs.new_row >= 0]]
        old, values = stored.values[name][old_rows], new.values[name][new_rows]
        is_revised = old != values
        for row, was, now in zip(old_rows[is_revised], old[is_revised], values[is_revised], strict=True):
            detail = f"{name} of {was:.6g} is now {now:.6g}"
            changes.past.append(Change(stored.date[row].item(), stored.symbol[row], detail, "characteristics"))
        kept[name], taken[name] = kept[name].copy(), taken[name].copy()
        kept[name][old_rows[is_revised]] = np.nan
        kept[name][ours[pairs.withdrawn()] if complete else []] = np.nan
        is_known = pairs.stored.rows(pairs.new.owners, pairs.new.days) >= 0
        taken[name][np.setdiff1d(theirs[is_known], new_rows[is_revised])] = np.nan
    stored, new = _merge_labels(replace(stored, values=kept), replace(new, values=taken), changes)
    parts = [_with_values(stored), _with_values(new)]
    changes.added["characteristics"] += len(parts[1].date)
    return concatenate(parts)


def _merge_labels(
    stored: CharacteristicTable, new: CharacteristicTable, changes: Changes
) -> tuple[CharacteristicTable, CharacteristicTable]:
    """Both tables, without the stored labels that are revised and the new ones that repeat what is in force."""
    kept, taken = dict(stored.labels), dict(new.labels)
    for name in kept.keys() & taken.keys():
        old, fresh = kept[name].tolist(), taken[name].tolist()
        rows_of: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
        for holder, day, row in _labelled(stored, old):
            rows_of[holder].append((day, row))
        previous = None  # The holder and the day of the last new row that was taken, and its label.
        for holder, day, row in _labelled(new, fresh):
            place = bisect_right(rows_of[holder], (day, len(old))) - 1
            since, old_row = rows_of[holder][place] if place >= 0 else (None, -1)
            in_force = None if since is None else old[old_row]
            if previous and previous[0] == holder and (since is None or previous[1] > since):
                in_force = previous[2]
            if since == day and old[old_row] != fresh[row]:
                if not np.isnat(date := stored.date[old_row]):
                    detail = f"{name} of {old[old_row]} is now {fresh[row]}"
                    changes.past.append(Change(date.item(), holder[0], detail, "characteristics"))
                old[old_row] = ""
            elif since == day or in_force == fresh[row]:
                fresh[row] = ""
                continue
            previous = holder, day, fresh[row]
        kept[name], taken[name] = Text.of(old), Text.of(fresh)
    return replace(stored, labels=kept), replace(new, labels=taken)


def _labelled(table: CharacteristicTable, labels: list[str]) -> list[tuple[tuple[str, str], int, int]]:
    """The symbol and id, the day and the row of each label, in that order. No date counts as the earliest."""
    holders = zip(table.symbol.tolist(), table.id.tolist() if table.id else [""] * len(labels), strict=True)
    rows = enumerate(zip(holders, table.date.view(np.int64).tolist(), strict=True))
    return sorted((holder, day, row) for row, (holder, day) in rows if labels[row])


def merge_series(stored: SeriesTable | None, new: SeriesTable | None, changes: Changes) -> SeriesTable | None:
    """A new value replaces the stored one of its date. Values that the new copy lacks stay."""
    if stored is None or new is None:
        changes.added["series"] += len(new.date) if new else 0
        return new or stored
    MarketSeries(new, new.date)  # It refuses rows that conflict, by file and row.
    dates = np.union1d(stored.date, new.date)
    merged = {name: np.full(len(dates), np.nan) for name in {**stored.values, **new.values}}
    for table in (stored, new):
        for name, values in table.values.items():
            places, known = dates.searchsorted(table.date[~np.isnan(values)]), values[~np.isnan(values)]
            old = merged[name][places]
            for k in np.flatnonzero(~np.isnan(old) & (old != known)).tolist():
                detail = f"{old[k]:.6g} is now {known[k]:.6g}"
                changes.past.append(Change(dates[places[k]].item(), name, detail, "series"))
            merged[name][places] = known
    changes.added["series"] += len(np.setdiff1d(dates, stored.date))
    return SeriesTable(dates, merged)


def _with_values(table: CharacteristicTable) -> CharacteristicTable:
    empty = np.ones(len(table.date), bool)
    for values in table.values.values():
        empty &= np.isnan(values)
    for text in table.labels.values():
        empty &= text.equals("")
    return take(table, ~empty)
