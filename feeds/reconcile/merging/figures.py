"""Merging characteristics, labels and series."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nextopen.feeds.reconcile.merging.changes import Change, Changes
from nextopen.feeds.reconcile.merging.pairs import Pairs
from nextopen.market.dataset import CharacteristicTable, Ints, SeriesTable, Text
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
    if not (names := stored.labels.keys() & new.labels.keys()):
        return stored, new
    both, count = concatenate([stored, new], with_origin=False), len(stored.date)
    symbols, ids = both.symbol.codes, (both.id or both.symbol).codes
    days = both.date.view(np.int64)  # No date counts as the earliest.
    order = np.lexsort((days, ids, symbols))  # It is stable, so on any one date the stored row comes first.
    kept, taken = dict(stored.labels), dict(new.labels)
    for name in names:
        labels = both.labels[name]
        rows = order[~labels.equals("")[order]]
        earlier, later = rows[:-1], rows[1:]
        follows = (later >= count) & (symbols[earlier] == symbols[later]) & (ids[earlier] == ids[later])
        is_same = labels.codes[earlier] == labels.codes[later]
        is_revised = follows & ~is_same & (earlier < count) & (days[earlier] == days[later])
        for old, fresh in zip(earlier[is_revised].tolist(), later[is_revised].tolist(), strict=True):
            if not np.isnat(both.date[old]):
                detail = f"{name} of {labels[old]} is now {labels[fresh]}"
                changes.past.append(Change(both.date[old].item(), both.symbol[old], detail, "characteristics"))
        kept[name] = _emptied(kept[name], earlier[is_revised])
        taken[name] = _emptied(taken[name], later[follows & is_same] - count)
    return replace(stored, labels=kept), replace(new, labels=taken)


def _emptied(text: Text, rows: Ints) -> Text:
    """The column with these rows empty."""
    with_empty = Text.joined([text, Text.repeated("", 1)])
    with_empty.codes[rows] = with_empty.codes[-1]
    return Text(with_empty.codes[:-1], with_empty.names)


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
