"""Merging bars."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nextopen.feeds.reconcile.merging.basis import BasisChange
from nextopen.feeds.reconcile.merging.changes import Change, Changes, Subject
from nextopen.feeds.reconcile.merging.pairs import Pairs
from nextopen.market.dataset import BarTable, Floats, Ints
from nextopen.market.tables import concatenate, take

PRICES = ("close", "open", "high", "low")
LISTED_DAYS = 5  # More changes of one kind to one symbol are reported as one.


def merge_bars(
    stored: BarTable, new: BarTable, pairs: Pairs, basis: BasisChange, complete: bool, changes: Changes
) -> BarTable:
    new, rounding, rescaled = _on_stored_basis(new, pairs, basis)
    added = pairs.unmatched()
    merged = concatenate([stored, take(new, added, with_origin=False)], with_origin=False)
    is_matched, touched = pairs.new_row >= 0, [new.date[added]]
    for name in (*PRICES, "volume"):
        if (theirs := getattr(new, name)) is None:
            continue
        ours = getattr(merged, name)
        rows = np.flatnonzero(is_matched & (theirs[pairs.new_row] != ours[: len(is_matched)]))
        at = pairs.new_row[rows]
        old, values = ours[rows], theirs[at]
        is_same = (abs(values - old) <= rounding[at] * old) | (np.isnan(values) & (np.isnan(old) | (not complete)))
        is_same |= rescaled[at] & (name == "volume") & ~np.isnan(old)  # Sources rescale volume in different ways.
        rows, old, values = rows[~is_same], old[~is_same], values[~is_same]
        ours[rows] = values
        touched.append(stored.date[rows])
        if name in ("close", "open", "volume"):
            subject: Subject = "volume" if name == "volume" else "bars"
            _report(changes, stored, rows, subject, _revision(name, old, values))

    last_day = pairs.stored.last_day
    is_early = pairs.new.days[added] < pairs.stored.first[pairs.new.owners[added]]
    is_late = pairs.new.days[added] <= last_day
    _report(changes, new, added[is_late & is_early], "history", lambda _: "earlier bars were added", is_addition=True)
    _report(changes, new, added[is_late & ~is_early], "bars", lambda _: "a bar that was missing", is_addition=True)
    withdrawn = pairs.withdrawn() if complete else added[:0]
    if len(withdrawn):
        _report(changes, stored, withdrawn, "bars", lambda at: f"the bar at {stored.close[withdrawn[at]]:.6g} is gone")
        merged = take(merged, np.delete(np.arange(len(merged.date)), withdrawn), with_origin=False)
    if len(withdrawn) or is_late.any():
        for date in np.setxor1d(stored.date, merged.date[merged.date <= pairs.dates[last_day]]).tolist():
            changes.past.append(Change(date, "", "the trading days have changed", "days"))
    changes.added["bars"] += len(added)
    changes.bar_dates = np.unique(np.concatenate([*touched, stored.date[withdrawn]]))
    is_gone = (pairs.new.last < 0) & (pairs.stored.last >= pairs.new.first.min())
    changes.gone = {stored.symbol[pairs.stored.rows_of(owner)[-1]] for owner in np.flatnonzero(is_gone).tolist()}
    return merged


def _on_stored_basis(new: BarTable, pairs: Pairs, basis: BasisChange) -> tuple[BarTable, Floats, np.ndarray]:
    """The new bars in the stored shares, the rounding of each, and whether it had to be rescaled."""
    rounding = np.zeros(len(new.date))
    if not basis.stairs:
        return new, rounding, np.zeros(len(new.date), bool)
    levels = np.ones(len(new.date))
    for owner in basis.stairs:
        rows = pairs.new.rows_of(pairs.owner_number[owner])
        levels[rows], rounding[rows] = basis.on(owner, new.date[rows])
    prices = {name: column / levels for name in PRICES if (column := getattr(new, name)) is not None}
    return replace(new, volume=None if new.volume is None else new.volume * levels, **prices), rounding, levels != 1


def _revision(name: str, old: Floats, new: Floats) -> Callable[[int], str]:
    def shown(value: float) -> str:
        return "nothing" if np.isnan(value) else f"{value:.6g}"

    return lambda at: f"{'an' if name == 'open' else 'a'} {name} of {shown(old[at])} is now {shown(new[at])}"


def _report(
    changes: Changes,
    bars: BarTable,
    rows: Ints,
    subject: Subject,
    describe: Callable[[int], str],
    is_addition: bool = False,
) -> None:
    """`describe` is given a place in `rows`."""
    order = np.lexsort((bars.date[rows], bars.symbol.codes[rows]))
    starts = np.flatnonzero(np.diff(bars.symbol.codes[rows][order], prepend=-1))
    for own in np.split(order, starts[1:]):
        more = f", and {len(own) - 1:,} later days likewise" if len(own) > LISTED_DAYS else ""
        for at in own[: 1 if more else None].tolist():
            row = rows[at]
            changes.past.append(
                Change(bars.date[row].item(), bars.symbol[row], describe(at) + more, subject, is_addition)
            )
