"""On which evenings each asset is in the universe: tomorrow's members that have had a close."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from nextopen.market.assets import NEVER, Assets, Listing, current_or_next
from nextopen.market.dataset import Dataset, Dates, Ints, MemberTable
from nextopen.support.errors import DataError

Spell = tuple[int, int, int]  # (asset, first day in, first day out)


def index_spells(dataset: Dataset, assets: Assets, day_of: Callable[[Dates], Ints], last: np.datetime64) -> list[Spell]:
    members = dataset.members
    if members is None:
        return everything(assets)
    rows = np.arange(len(members.start))
    candidates = assets.candidates(members.symbol, members.id, rows)
    starts, stops = day_of(members.start).tolist(), day_of(members.end).tolist()
    announced = _announced_renames(dataset, last)
    spells: list[Spell] = []
    rows_of = defaultdict(list)
    for row, listings, start, stop in zip(rows.tolist(), candidates, starts, stops, strict=True):
        symbol = members.symbol[row]
        if members.start[row] > last and symbol in announced:
            listings = assets.by_symbol.get(announced[symbol], [])
        spells += _follow(listings, start, stop, assets)
        owner = current_or_next(listings, min(start, NEVER - 1))
        if start == NEVER and listings and listings[-1].stop == NEVER and np.isnat(members.end[row]):
            continue  # by then the symbol may belong to an asset that the data does not have yet
        rows_of[symbol, "" if members.id is None else members.id[row]].append((row, owner.asset if owner else -1))
    for (symbol, key), owned in rows_of.items():
        _refuse_overlaps(members, symbol or key, owned)
    return spells


def everything(assets: Assets) -> list[Spell]:
    return [(asset, 0, NEVER) for asset in range(len(assets))]


def named(assets: Assets, symbols: tuple[str, ...]) -> list[Spell]:
    for symbol in symbols:
        if symbol not in assets.by_symbol:
            raise DataError(f"cannot add {symbol!r} to the universe: the data has no such symbol")
    return [(listing.asset, listing.start, NEVER) for symbol in symbols for listing in assets.by_symbol[symbol]]


def evenings(spells: list[Spell], first_close: Ints, ended: Ints, days: int) -> Ints:
    """Rows of (asset, first evening, first evening no longer), sorted, with no two of one asset touching."""
    merged: list[list[int]] = []
    for asset, start, stop in sorted(spells):
        start, stop = max(start - 1, int(first_close[asset])), min(stop - 1, int(ended[asset]), days)
        if start >= stop:
            continue
        if merged and merged[-1][0] == asset and start <= merged[-1][2]:
            merged[-1][2] = max(merged[-1][2], stop)
        else:
            merged.append([asset, start, stop])
    return np.array(merged, np.int64).reshape(-1, 3)


def newcomers(spells: list[Spell], first: Ints, first_close: Ints) -> dict[int, list[int]]:
    """For each day, the members that are listed but have had no close before it, and so were in no universe yet."""
    found = defaultdict(list)
    for asset, start, stop in spells:
        for day in range(max(start, first[asset], 1), min(stop, first_close[asset] + 1)):
            found[day].append(asset)
    return dict(found)


def _follow(listings: list[Listing], start: int, stop: int, assets: Assets) -> Iterator[Spell]:
    """A spell follows its asset through renames. If prices stop for long, it passes to whatever resumes."""
    while (listing := current_or_next(listings, start)) and listing.start < stop:
        yield listing.asset, max(start, listing.start), stop
        if not assets.abandoned[listing.asset]:
            return
        start = int(assets.ended[listing.asset]) + 1


def _announced_renames(dataset: Dataset, last: np.datetime64) -> dict[str, str]:
    """New symbol to old, for renames after the last bar: tomorrow's member list may already use the new one."""
    actions = dataset.actions
    rows = [] if actions is None else np.flatnonzero(actions.date > last).tolist()
    return {actions.other[row]: actions.symbol[row] for row in rows if actions and actions.kind[row] == "rename"}


def _refuse_overlaps(members: MemberTable, symbol: str, owned: list[tuple[int, int]]) -> None:
    """Two open-ended spells of a reused symbol are fine: they are about different assets."""
    latest: dict[int, int] = {}
    for row, asset in sorted(owned, key=lambda entry: members.start[entry[0]]):
        if members.end[row] == members.start[row]:
            continue
        if (earlier := latest.get(asset)) is not None and not members.end[earlier] <= members.start[row]:
            cause = f"this spell of {symbol} from {members.start[row]} overlaps {members.origin.other_row(earlier)}"
            raise members.origin.error(row, f"{cause}, from {members.start[earlier]}")
        latest[asset] = row
