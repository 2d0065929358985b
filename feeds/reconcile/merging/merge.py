"""The steps of a merge, in order."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nextopen.feeds.reconcile.merging.actions import merge_actions
from nextopen.feeds.reconcile.merging.bars import merge_bars
from nextopen.feeds.reconcile.merging.basis import BasisChange, find_basis
from nextopen.feeds.reconcile.merging.changes import Changes
from nextopen.feeds.reconcile.merging.figures import merge_characteristics, merge_series
from nextopen.feeds.reconcile.merging.lists import merge_members
from nextopen.feeds.reconcile.merging.pairs import Pairs
from nextopen.feeds.reconcile.merging.symbols import drop_other_companies, follow_moved_histories
from nextopen.market.checks import check_dataset
from nextopen.market.dataset import ENDINGS, ActionTable, BarTable, Bools, Dataset, Text
from nextopen.market.identity import identify
from nextopen.market.market import MarketRules
from nextopen.market.tables import KINDS, concatenate, row_count, take


def merge(
    stored: Dataset | None,
    new: Dataset,
    *,
    complete: bool,
    trust: bool = False,
    stale_days: int = MarketRules.stale_days,
) -> tuple[Dataset, Changes]:
    """The stored dataset brought up to date with a new copy, which may hold only some of its days and assets.

    A `complete` copy has all there is on the days that it covers, so a bar or an action that it lacks is withdrawn.
    Any other copy can withdraw only splits and dividends. With `trust`, even a history that looks like another
    company's is taken as a correction. The result has the stored `about`, or the new one if nothing was stored.
    """
    changes = Changes()
    if len(new.bars.date):
        check_dataset(new)
        new = _members_under_later_symbols(_without_empty_bars(new), stored or new)
    if stored is None:
        changes.added.update({name: row_count(table) for name in KINDS if (table := getattr(new, name))})
        changes.bar_dates = np.unique(new.bars.date)
        return _without_dead_actions(new), changes

    stored, new = _with_like_ids(stored, new)
    pairs = Pairs(stored.bars, new.bars)
    if pairs.new.has_duplicates:
        identify(Dataset(new.bars), stale_days)  # It refuses rows that conflict, by file and row.
    if new.about.basis == "index":
        new, pairs = _linked_to_stored(stored, new, pairs)
    if new.bars.id is None and len(new.bars.date):
        new, pairs = follow_moved_histories(stored, new, pairs, changes)
        if not trust:
            new, pairs = drop_other_companies(stored, new, pairs, changes)
    members = merge_members(stored.members, new.members, stored.bars.date.max(), complete or trust, changes)
    merged, basis = replace(stored, members=members), BasisChange()
    if len(new.bars.date):  # A download may bring only other tables.
        basis = find_basis(stored, new, pairs, stale_days)
        merged = replace(merged, bars=merge_bars(stored.bars, new.bars, pairs, basis, complete, changes))
    if new.actions is not None:  # Dead actions are never stored, so they would be news in every copy.
        is_dead = _is_dead(concatenate([new.actions, stored.actions or ActionTable.of([])]), merged.bars)
        new = replace(new, actions=take(new.actions, ~is_dead[: len(new.actions.date)]))
    merged = replace(merged, actions=merge_actions(stored, new, pairs, basis, complete, changes))
    characteristics = merge_characteristics(stored.characteristics, new.characteristics, complete, changes)
    series = merge_series(stored.series, new.series, changes)
    return _without_dead_actions(replace(merged, characteristics=characteristics, series=series)), changes


def _without_empty_bars(dataset: Dataset) -> Dataset:
    bars = dataset.bars
    is_empty = np.isnan(bars.close) if bars.open is None else np.isnan(bars.close) & np.isnan(bars.open)
    return replace(dataset, bars=take(bars, ~is_empty)) if is_empty.any() else dataset


def _members_under_later_symbols(new: Dataset, stored: Dataset) -> Dataset:
    """A rename from before the first bar is dropped as dead. An index member must not be lost with its old symbol."""
    if (members := new.members) is None or (actions := new.actions) is None:
        return new
    first = min(new.bars.date.min(), stored.bars.date.min())
    if not len(rows := np.flatnonzero(actions.kind.equals("rename") & (actions.date <= first))):
        return new
    traded, symbols = new.bars.symbol.used_names() | stored.bars.symbol.used_names(), members.symbol
    for row in rows[np.argsort(actions.date[rows], kind="stable")]:
        old, later, date = actions.symbol[row], actions.other[row], actions.date[row]
        moved = symbols.equals(old) & (members.start < date) & ~(members.end <= date)
        if old not in traded and moved.any() and not symbols.equals(later).any():
            symbols = Text.of(
                later if is_moved else name for name, is_moved in zip(symbols.tolist(), moved, strict=True)
            )
    return replace(new, members=replace(members, symbol=symbols))


def _without_dead_actions(dataset: Dataset) -> Dataset:
    if (actions := dataset.actions) is None or not (is_dead := _is_dead(actions, dataset.bars)).any():
        return dataset
    return replace(dataset, actions=take(actions, ~is_dead))


def _is_dead(actions: ActionTable, bars: BarTable) -> Bools:
    """What a feed still lists about symbols that have no bars in it: old actions, and endings of any date."""
    is_rename, is_old = actions.kind.equals("rename"), actions.date <= bars.date.min()
    known = bars.symbol.used_names() | actions.other.take(~is_rename & ~is_old).used_names()
    is_dead = ~actions.symbol.is_in(known) & (is_old | actions.kind.is_in(ENDINGS))
    while True:  # A symbol that an asset had only during a halt has no bars either, but its renames count.
        reached = actions.other.take(is_rename & ~is_dead & ~is_old).used_names()
        if not (is_reached := is_dead & actions.symbol.is_in(reached)).any():
            return is_dead
        is_dead &= ~is_reached


def _with_like_ids(stored: Dataset, new: Dataset) -> tuple[Dataset, Dataset]:
    """Two tables can be compared by id only if both have ids, and of the same kind."""

    def ids(dataset: Dataset, name: str) -> Text | None:
        return getattr(getattr(dataset, name), "id", None)

    ours, theirs = ids(stored, "bars"), ids(new, "bars")
    if not len(new.bars.date) or (ours is not None and theirs is not None and set(ours.names) & set(theirs.names)):
        return stored, new

    def stripped(dataset: Dataset) -> Dataset:
        tables = {name: replace(getattr(dataset, name), id=None) for name in KINDS if ids(dataset, name) is not None}
        return replace(dataset, **tables)

    return stripped(stored), stripped(new)


def _linked_to_stored(stored: Dataset, new: Dataset, pairs: Pairs) -> tuple[Dataset, Pairs]:
    """An index that was compounded from returns begins on a guessed date. The stored bars know the true one."""
    dates = new.bars.date.copy()
    for owner in np.flatnonzero(pairs.stored.first < pairs.new.first).tolist():
        ours, theirs = pairs.stored.rows_of(owner), pairs.new.rows_of(owner)
        if len(theirs) > 1:
            dates[theirs[0]] = stored.bars.date[ours[stored.bars.date[ours] < dates[theirs[1]]][-1]]
    if (dates == new.bars.date).all():
        return new, pairs
    new = replace(new, bars=replace(new.bars, date=dates))
    return new, Pairs(stored.bars, new.bars)
